// Package exports declares the functions that the generated bindings call. Package chanbox assigns them.
package exports

import (
	wire "chanbox/internal/bindings/imports/chanbox_connector_types"
	"chanbox/internal/wit/types"
)

// Result is the return type of an export.
type Result[T any] = types.Result[T, wire.Error]

// One function for each export of the contract.
var (
	Open            func() Result[wire.Connection]
	Close           func() Result[types.Unit]
	Listen          func(types.Option[string]) Result[types.Unit]
	Send            func(wire.Outbound) Result[wire.Delivery]
	Action          func(name, arguments string) Result[string]
	OnEvent         func(wire.ExecutionEvent) Result[types.Unit]
	Activity        func(wire.ActivityState) Result[types.Unit]
	FetchAttachment func(wire.Attachment) Result[wire.File]
	Webhook         func(wire.WebhookRequest) Result[[]wire.Entry]
	UpdateDraft     func(wire.Outbound) Result[types.Unit]
	DeleteDraft     func(wire.Outbound) Result[types.Unit]
)
