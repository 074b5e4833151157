package chanbox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	http "chanbox/internal/bindings/imports/chanbox_connector_http"
	"chanbox/internal/wit/types"
)

// Request is a blocking HTTP request. The host's egress gate allows it only if it matches a rule in the manifest.
// Redirects are not followed.
type Request struct {
	// Method defaults to GET.
	Method, URL string
	Headers     map[string]string
	// Body is nil, a []byte, a [File], a [Multipart], or any other value to send as JSON.
	Body any
	// Timeout covers the request and the response. The channel's request_timeout is the default and the maximum.
	Timeout time.Duration
}

// Multipart is the fields of a multipart/form-data body.
type Multipart []http.Field

// TextField creates a text field of a [Multipart].
func TextField(name, value string) http.Field {
	return http.Field{Name: toValidUTF8(name), Value: http.MakeFieldValueText(toValidUTF8(value))}
}

// FileField creates a file field of a [Multipart], without copying the file into guest memory.
func FileField(name string, file File) http.Field {
	return http.Field{Name: toValidUTF8(name), Value: http.MakeFieldValueFile(file.Handle)}
}

// Response is a complete response. Header names are lowercase.
type Response[Body any] struct {
	Status  int
	Headers map[string]string
	Body    Body
}

// Send sends the request. It returns no error for a complete response, regardless of its status.
func (r Request) Send() (Response[[]byte], error) {
	response, err := sendRequest(r, http.Fetch)
	return newResponse(response.Status, response.Headers, response.Body), err
}

// Download is like [Request.Send], but stores the response body in a host-side file.
func (r Request) Download() (Response[File], error) {
	response, err := sendRequest(r, http.Download)
	return newResponse(response.Status, response.Headers, response.File), err
}

// Decode sends the request, fails on a non-2xx status, and unmarshals the body into target unless target is nil.
func (r Request) Decode(target any) error {
	response, err := r.Send()
	if err = cmp.Or(err, response.Err()); err != nil || target == nil {
		return err
	}
	if err := json.Unmarshal(response.Body, target); err != nil {
		return fmt.Errorf("cannot parse the response body: %w", err)
	}
	return nil
}

// Err returns nil for a 2xx status. Otherwise it returns an [*Error]: fatal for 401, and with the Retry-After delay.
func (r Response[Body]) Err() error {
	if r.Status/100 == 2 {
		return nil
	}
	err := &Error{Message: fmt.Sprintf("the service returned HTTP %d", r.Status)}
	if r.Status == 401 {
		err.Kind = Fatal
	}
	err.RetryAfter, _ = time.ParseDuration(r.Headers["retry-after"] + "s")
	return err
}

func sendRequest[T any](r Request, send func(http.Request) types.Result[T, http.NetworkError]) (response T, err error) {
	body, mediaType, err := encodeBody(r.Body)
	if err != nil {
		return response, err
	}
	request := http.Request{
		Method:    cmp.Or(r.Method, "GET"),
		Url:       toValidUTF8(r.URL),
		Body:      body,
		TimeoutMs: types.NonZero(toMilliseconds(r.Timeout)),
	}
	for name, value := range r.Headers {
		request.Headers = append(request.Headers, http.Header{Name: toValidUTF8(name), Value: toValidUTF8(value)})
		if strings.EqualFold(name, "content-type") {
			mediaType = ""
		}
	}
	if mediaType != "" {
		request.Headers = append(request.Headers, http.Header{Name: "content-type", Value: mediaType})
	}
	return callNetwork(func() types.Result[T, http.NetworkError] { return send(request) })
}

func encodeBody(body any) (encoded http.Body, mediaType string, err error) {
	switch body := body.(type) {
	case nil:
		return http.MakeBodyEmpty(), "", nil
	case []byte:
		return http.MakeBodyBytes(body), "", nil
	case File:
		return http.MakeBodyFile(body.Handle), body.MediaType, nil
	case Multipart:
		return http.MakeBodyMultipart(body), "", nil
	default:
		bytes, err := json.Marshal(body)
		return http.MakeBodyBytes(bytes), "application/json", err
	}
}

func newResponse[Body any](status uint16, headers []http.Header, body Body) Response[Body] {
	headersByName := make(map[string]string, len(headers))
	for _, header := range headers {
		headersByName[header.Name] = header.Value
	}
	return Response[Body]{int(status), headersByName, body}
}
