package chanbox

import (
	"errors"
	"time"

	"chanbox/internal/bindings/imports/chanbox_connector_http"
	wire "chanbox/internal/bindings/imports/chanbox_connector_types"
	"chanbox/internal/wit/runtime"
	"chanbox/internal/wit/types"
)

// ErrorKind determines how the host handles an [Error].
type ErrorKind uint8

const (
	// Failed is a transient failure: a later attempt may succeed.
	Failed = ErrorKind(wire.ErrorKind_Failed)
	// Fatal is a failure that requires the operator. From Open or Listen, it parks the channel.
	Fatal = ErrorKind(wire.ErrorKind_Fatal)
	// Unsupported means that the connector does not implement the operation.
	Unsupported = ErrorKind(wire.ErrorKind_Unsupported)
	// OutcomeUnknown means that the service's error response indicates that the effect may have been applied.
	OutcomeUnknown = ErrorKind(wire.ErrorKind_OutcomeUnknown)
)

// Error is an error with a kind for the host. It may be wrapped. Any other error, or a panic, is treated as [Failed].
type Error struct {
	Kind    ErrorKind
	Message string
	// RetryAfter is the retry delay that the service requested.
	RetryAfter time.Duration
}

func (e *Error) Error() string { return e.Message }

// partialSendError is a send error with the ids of the parts that were delivered before it.
type partialSendError struct {
	error
	delivered []string
}

func (p partialSendError) Unwrap() error { return p.error }

func toWireError(err error) wire.Error {
	connectorError := &Error{}
	sendError := partialSendError{}
	errors.As(err, &connectorError)
	errors.As(err, &sendError)
	return wire.Error{
		Kind:         uint8(connectorError.Kind),
		Message:      toValidUTF8(err.Error()),
		RetryAfterMs: types.NonZero(uint64(toMilliseconds(connectorError.RetryAfter))),
		Delivered:    sendError.delivered,
	}
}

// callHost calls an import whose error type is a string.
func callHost[T any](call func() types.Result[T, string]) (T, error) {
	result := runtime.InHost(call)
	if result.Tag() == types.ResultErr {
		return result.Ok(), errors.New(result.Err())
	}
	return result.Ok(), nil
}

// callNetwork calls an import whose error type is a network error.
func callNetwork[T any](call func() types.Result[T, chanbox_connector_http.NetworkError]) (T, error) {
	result := runtime.InHost(call)
	if result.Tag() == types.ResultErr {
		return result.Ok(), errors.New(result.Err().Message)
	}
	return result.Ok(), nil
}
