package chanbox

import (
	"encoding/json"
	"time"

	websocket "chanbox/internal/bindings/imports/chanbox_connector_websocket"
	"chanbox/internal/wit/types"
)

// Socket is a blocking WebSocket client. The host's egress gate authorizes each connection and frame.
type Socket struct{ inner *websocket.Socket }

// SocketEvent is an event from a [Socket]. Its Tag selects the accessor: Text, Binary or Closed.
type SocketEvent = websocket.SocketEvent

// The tags of a [SocketEvent].
const (
	SocketText      = websocket.SocketEvent_Text
	SocketBinary    = websocket.SocketEvent_Binary
	SocketHeartbeat = websocket.SocketEvent_Heartbeat
	SocketIdle      = websocket.SocketEvent_Idle
	SocketClosed    = websocket.SocketEvent_Closed
)

type socketResult[T any] = types.Result[T, websocket.NetworkError]

// Connect opens a socket to a URL that a WEBSOCKET rule allows.
func Connect(url string) (Socket, error) {
	inner, err := callNetwork(func() socketResult[*websocket.Socket] { return websocket.Connect(toValidUTF8(url)) })
	return Socket{inner}, err
}

// Send sends frame as JSON. It must match one of the rule's frames.
func (s Socket) Send(frame any) error {
	text, err := json.Marshal(frame)
	if err == nil {
		_, err = callNetwork(func() socketResult[types.Unit] { return s.inner.Send(string(text)) })
	}
	return err
}

// Ping sends a ping. The pong is received as [SocketHeartbeat].
func (s Socket) Ping() error {
	_, err := callNetwork(s.inner.Ping)
	return err
}

// Receive returns the next event, or [SocketIdle] if timeout expires.
func (s Socket) Receive(timeout time.Duration) (SocketEvent, error) {
	return callNetwork(func() socketResult[SocketEvent] { return s.inner.Receive(toMilliseconds(timeout)) })
}

// Close closes the socket with the status code. The socket must not be used afterwards.
func (s Socket) Close(code uint16) {
	s.inner.Close(code)
	s.inner.Drop()
}
