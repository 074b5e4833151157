package chanbox

import "encoding/json"

// MessageMetadata is the context of an inbound message, which wit/types.wit documents. The host renders it, so the
// message's Text must not repeat it. To add keys, embed it in a struct and marshal that.
type MessageMetadata struct {
	Quote Quote `json:"quote,omitzero"`
	// ForwardedFrom is nil unless the message is a forward, and points to an empty string if the author is hidden.
	ForwardedFrom *string `json:"forwarded_from,omitzero"`
	GroupId       string  `json:"group_id,omitzero"`
	MayContinue   bool    `json:"may_continue,omitzero"`
	IsEdit        bool    `json:"is_edit,omitzero"`
	IsAddressed   bool    `json:"is_addressed,omitzero"`
}

// Quote is the message that an inbound message quotes or replies to. Text may have at most 8 KiB.
type Quote struct {
	Text      string `json:"text"`
	Author    string `json:"author,omitzero"`
	Title     string `json:"title,omitzero"`
	IsForward bool   `json:"is_forward,omitzero"`
}

// Encode returns the value for the Metadata of a [Message].
func (m MessageMetadata) Encode() json.RawMessage {
	encoded, _ := json.Marshal(m) // strings and booleans always marshal
	return encoded
}

// EncodePairingURL returns the Metadata of a [Connection] with a deep link, which must contain "{code}".
func EncodePairingURL(url string) string {
	encoded, _ := json.Marshal(map[string]string{"pairing_url": url})
	return string(encoded)
}

// Draft is the draft of a call. Number is 0 if there is none, and MessageId is empty until it has a message.
type Draft struct {
	Number    uint32 `json:"number"`
	MessageId string `json:"message_id"`
}

// GetDraft returns the draft of message. If that has a message, Send edits it instead of posting its first one.
func GetDraft(message Outbound) Draft {
	var metadata struct{ Draft Draft }
	_ = json.Unmarshal([]byte(message.Metadata), &metadata) // fails for empty metadata, which has no keys
	return metadata.Draft
}

// The results of [GetNoticeKind].
const (
	NoticeDelayed    = "delayed"
	NoticeIncomplete = "incomplete"
	NoticeUnreadable = "unreadable"
)

// GetNoticeKind returns the qualifier of a failure event, or an empty string if it has none.
func GetNoticeKind(event ExecutionEvent) string {
	var metadata struct{ Notice string }
	_ = json.Unmarshal([]byte(event.Metadata), &metadata)
	return metadata.Notice
}
