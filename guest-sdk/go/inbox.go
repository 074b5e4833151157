package chanbox

import (
	"encoding/json"
	"errors"
	"time"

	inbox "chanbox/internal/bindings/imports/chanbox_connector_inbox"
	wire "chanbox/internal/bindings/imports/chanbox_connector_types"
	"chanbox/internal/wit/runtime"
	"chanbox/internal/wit/types"
)

// Entry is a [Message], a [Decision] or a [Reject].
type Entry interface{ toWire() wire.Entry }

// Message is an inbound event. wit/types.wit documents each field. A zero value means that a field is absent.
type Message struct {
	Id, ConversationId, ConversationType, ThreadId, ReplyTo string
	SenderId, SenderName, SenderUsername                    string
	SentAt                                                  time.Time
	EventType, Text                                         string
	Attachments                                             []Attachment
	Command                                                 Command
	Metadata                                                json.RawMessage
}

// Attachment is a file on the platform. It is downloaded only if the host calls FetchAttachment.
type Attachment struct {
	Reference, MediaType, Filename string
	Size                           uint64
	Metadata                       json.RawMessage
}

// Decision is a user's response to an approval prompt.
type Decision struct {
	ApprovalId, ConversationId, SenderId string
	Allow                                bool
}

// Reject is an unparsable event, which the host quarantines.
type Reject struct{ Id, Reason, Raw string }

// ErrFull means that the inbox was still full when the timeout expired. Retry with the same batch.
var ErrFull = errors.New("the inbox is full")

// Receive commits entries and cursor, unless it is empty, atomically. It blocks while the inbox is full. Acknowledge
// events to the source only after it succeeds.
func Receive(entries []Entry, cursor string) ([]Verdict, error) {
	return commitBatch(entries, cursor, types.None[uint32]())
}

// ReceiveWithin is like [Receive], for a listener that must send heartbeats. It returns [ErrFull] after timeout.
func ReceiveWithin(entries []Entry, cursor string, timeout time.Duration) ([]Verdict, error) {
	return commitBatch(entries, cursor, types.Some(toMilliseconds(timeout)))
}

// Allows reports whether the host admits senderId in every conversation, or whether it is a conversation in allow_chats.
// Use it to skip lookups, never to drop a message: [Receive] enforces the allowlist and handles pairing.
func Allows(senderId string) bool {
	return inbox.Allows(toValidUTF8(senderId))
}

func commitBatch(entries []Entry, cursor string, timeout types.Option[uint32]) ([]Verdict, error) {
	batch := toWireEntries(entries)
	result := runtime.InHost(func() types.Result[[]Verdict, inbox.ReceiveError] {
		return inbox.Receive(batch, types.NonZero(toValidUTF8(cursor)), timeout)
	})
	switch {
	case result.Tag() == types.ResultOk:
		return result.Ok(), nil
	case result.Err().Tag() == inbox.ReceiveError_Full:
		return nil, ErrFull
	default:
		return nil, errors.New(result.Err().Failed())
	}
}

func toWireEntries(entries []Entry) []wire.Entry {
	converted := make([]wire.Entry, len(entries))
	for index, entry := range entries {
		converted[index] = entry.toWire()
	}
	return converted
}

func (m Message) toWire() wire.Entry {
	attachments := make([]wire.Attachment, len(m.Attachments))
	for index, attachment := range m.Attachments {
		attachments[index] = wire.Attachment{
			Reference: toValidUTF8(attachment.Reference),
			MediaType: toValidUTF8(attachment.MediaType),
			Filename:  toValidUTF8(attachment.Filename),
			Size:      types.NonZero(attachment.Size),
			Metadata:  toValidUTF8(string(attachment.Metadata)),
		}
	}
	return wire.MakeEntryMessage(wire.Message{
		Id:               toValidUTF8(m.Id),
		ConversationId:   toValidUTF8(m.ConversationId),
		ConversationType: toValidUTF8(m.ConversationType),
		ThreadId:         toValidUTF8(m.ThreadId),
		ReplyTo:          toValidUTF8(m.ReplyTo),
		SenderId:         toValidUTF8(m.SenderId),
		SenderName:       toValidUTF8(m.SenderName),
		SenderUsername:   toValidUTF8(m.SenderUsername),
		SentAt:           types.NonZero(uint64(max(m.SentAt.Unix(), 0))),
		EventType:        toValidUTF8(m.EventType),
		Text:             toValidUTF8(m.Text),
		Attachments:      attachments,
		Command:          types.NonZero(Command{Name: toValidUTF8(m.Command.Name), Arguments: toValidUTF8(m.Command.Arguments)}),
		Metadata:         toValidUTF8(string(m.Metadata)),
	})
}

func (d Decision) toWire() wire.Entry {
	return wire.MakeEntryDecision(wire.Decision{
		ApprovalId:     toValidUTF8(d.ApprovalId),
		ConversationId: toValidUTF8(d.ConversationId),
		SenderId:       toValidUTF8(d.SenderId),
		Allow:          d.Allow,
	})
}

func (r Reject) toWire() wire.Entry {
	return wire.MakeEntryReject(wire.Reject{Id: toValidUTF8(r.Id), Reason: toValidUTF8(r.Reason), Raw: toValidUTF8(r.Raw)})
}
