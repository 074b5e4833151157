// Package chanbox is the chanbox connector SDK for Go. Pass a [Connector] to [Export] from an init function.
package chanbox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"runtime/debug"
	"strings"

	_ "chanbox/internal/bindings/exports/wit_exports" // the component's entry points
	wire "chanbox/internal/bindings/imports/chanbox_connector_types"
	"chanbox/internal/exports"
	"chanbox/internal/wit/runtime"
	"chanbox/internal/wit/types"
)

// Connector holds the callbacks that the manifest's capabilities declare. Leave the others nil.
//
// Every call except Listen runs in a new instance: share state through [Connection] or [SetScratch].
type Connector struct {
	// Open validates the credentials and identifies the account. The host calls it first.
	Open func() (Connection, error)
	// Close releases resources. The host calls it last, even if Open failed.
	Close func() error
	// Listen passes the events after cursor, which may be empty, to [Receive]. After an error the host restarts it.
	Listen func(cursor string) error
	// Send makes one attempt. It returns a message id for each delivered part and file, even with an error.
	Send func(message Outbound) ([]string, error)
	// Action executes one of the manifest's actions. Its result must marshal to a JSON object.
	Action func(name string, arguments json.RawMessage) (any, error)
	// OnEvent reports a run's progress in the chat, with at most one effect request.
	OnEvent func(event ExecutionEvent) error
	// Activity shows or hides the typing indicator. The host calls it once per activity_interval in the manifest.
	Activity func(state ActivityState) error
	// FetchAttachment downloads an attachment of an inbound message.
	FetchAttachment func(attachment Attachment) (File, error)
	// Webhook parses a webhook request that the host has verified. The host commits the entries, then responds.
	Webhook func(request WebhookRequest) ([]Entry, error)
	// UpdateDraft shows the start of a reply, with at most one request. It edits the message in [GetDraft], if any.
	UpdateDraft func(draft Outbound) error
	// DeleteDraft deletes the message in [GetDraft], with at most one request.
	DeleteDraft func(draft Outbound) error
}

// Export registers c as the connector that the host calls.
func Export(c Connector) {
	exports.Open = func() exports.Result[Connection] {
		if c.Open == nil {
			return types.Ok[Connection, wire.Error](Connection{AccountId: "default"})
		}
		return callConnector(true, "", c.Open)
	}
	exports.Close = func() exports.Result[types.Unit] {
		return callOptional(c.Close != nil, c.Close)
	}
	exports.Listen = func(cursor types.Option[string]) exports.Result[types.Unit] {
		return callConnector(c.Listen != nil, "listening", wrapUnitResult(func() error { return c.Listen(cursor.Some()) }))
	}
	exports.Send = func(message Outbound) exports.Result[wire.Delivery] {
		return callConnector(c.Send != nil, "sending", func() (wire.Delivery, error) {
			ids, err := c.Send(message)
			if err != nil {
				err = partialSendError{err, ids}
			}
			return wire.Delivery{MessageIds: ids}, err
		})
	}
	exports.Action = func(name, arguments string) exports.Result[string] {
		return callConnector(c.Action != nil, "actions", func() (string, error) {
			result, err := c.Action(name, json.RawMessage(cmp.Or(arguments, "{}")))
			if err != nil || result == nil {
				return "", err
			}
			encoded, err := json.Marshal(result)
			return string(encoded), err
		})
	}
	exports.OnEvent = func(event ExecutionEvent) exports.Result[types.Unit] {
		return callOptional(c.OnEvent != nil, func() error { return c.OnEvent(event) })
	}
	exports.Activity = func(state ActivityState) exports.Result[types.Unit] {
		return callOptional(c.Activity != nil, func() error { return c.Activity(state) })
	}
	exports.FetchAttachment = func(source wire.Attachment) exports.Result[File] {
		attachment := Attachment{source.Reference, source.MediaType, source.Filename, source.Size.Some(), json.RawMessage(source.Metadata)}
		return callConnector(c.FetchAttachment != nil, "downloads", func() (File, error) { return c.FetchAttachment(attachment) })
	}
	exports.Webhook = func(request WebhookRequest) exports.Result[[]wire.Entry] {
		return callConnector(c.Webhook != nil, "webhooks", func() ([]wire.Entry, error) {
			entries, err := c.Webhook(request)
			return toWireEntries(entries), err
		})
	}
	exports.UpdateDraft = func(draft Outbound) exports.Result[types.Unit] {
		return callConnector(c.UpdateDraft != nil, "drafts", wrapUnitResult(func() error { return c.UpdateDraft(draft) }))
	}
	exports.DeleteDraft = func(draft Outbound) exports.Result[types.Unit] {
		return callConnector(c.DeleteDraft != nil, "drafts", wrapUnitResult(func() error { return c.DeleteDraft(draft) }))
	}
}

// callConnector runs method, and converts an error or a panic to the contract's error type.
func callConnector[T any](isSupported bool, operation string, method func() (T, error)) exports.Result[T] {
	var value T
	var err error = &Error{Kind: Unsupported, Message: "this connector does not support " + operation}
	if isSupported {
		runtime.InGuest(func() {
			defer func() {
				if cause := recover(); cause != nil {
					for line := range strings.Lines(string(debug.Stack())) {
						Log(LevelDebug, strings.TrimSpace(line))
					}
					err = fmt.Errorf("panic: %v", cause)
				}
			}()
			value, err = method()
		})
	}
	if err != nil {
		return types.Err[T](toWireError(err))
	}
	return types.Ok[T, wire.Error](value)
}

// callOptional is like callConnector, but succeeds if the connector does not implement method.
func callOptional(isSupported bool, method func() error) exports.Result[types.Unit] {
	if !isSupported {
		return types.Ok[types.Unit, wire.Error](types.Unit{})
	}
	return callConnector(true, "", wrapUnitResult(method))
}

func wrapUnitResult(method func() error) func() (types.Unit, error) {
	return func() (types.Unit, error) { return types.Unit{}, method() }
}
