package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"chanbox"
)

func init() {
	chanbox.Export(chanbox.Connector{
		Open: func() (chanbox.Connection, error) {
			metadata := chanbox.EncodePairingURL("https://chat.example.com/pair/{code}")
			return chanbox.Connection{AccountId: "probe", State: "ready", Metadata: metadata}, nil
		},
		Action: runAction,
		Listen: listen,
		Send: func(message chanbox.Outbound) ([]string, error) {
			file := message.Files[0]
			start := string(panicOnError(chanbox.ReadFile(file, 0, 2)))
			form := chanbox.Multipart{chanbox.TextField("start", start), chanbox.FileField("file", file)}
			var receipt struct{ Id string }
			err := chanbox.Request{Method: "POST", URL: "https://chat.example.com/files", Body: form}.Decode(&receipt)
			return []string{receipt.Id}, err
		},
		FetchAttachment: func(attachment chanbox.Attachment) (chanbox.File, error) {
			response, err := chanbox.Request{URL: "https://chat.example.com/files/" + attachment.Reference}.Download()
			return response.Body, err
		},
		Webhook: func(request chanbox.WebhookRequest) ([]chanbox.Entry, error) {
			id := string(request.Body)
			return []chanbox.Entry{chanbox.Decision{ApprovalId: id, ConversationId: "lobby", SenderId: "sender-1", Allow: true}}, nil
		},
		UpdateDraft: func(draft chanbox.Outbound) error {
			body := map[string]any{"text": draft.Parts[0], "number": chanbox.GetDraft(draft).Number}
			_, err := chanbox.Request{Method: "POST", URL: formatDraftURL(draft), Body: body}.Send()
			return err
		},
		DeleteDraft: func(draft chanbox.Outbound) error {
			_, err := chanbox.Request{Method: "DELETE", URL: formatDraftURL(draft)}.Send()
			return err
		},
	})
}

func main() {}

func runAction(name string, _ json.RawMessage) (any, error) {
	switch name {
	case "random":
		return map[string]string{"value": fmt.Sprint(rand.Uint64())}, nil
	case "fail":
		panic("boom")
	}
	var config struct{ Greeting string }
	if err := chanbox.Config(&config); err != nil {
		return nil, err
	}
	connection, _ := chanbox.CurrentConnection()
	chanbox.SetCondition("probe", "recalled")
	result := map[string]string{"greeting": config.Greeting, "state": connection.State, "seen": chanbox.Scratch("seen")}
	return result, chanbox.SetScratch("seen", "before")
}

func listen(string) error {
	socket := panicOnError(chanbox.Connect("wss://chat.example.com/socket"))
	defer socket.Close(1000)
	if err := socket.Send(map[string]string{"op": "hello"}); err != nil {
		return err
	}
	message := chanbox.Message{Id: "1", ConversationId: "lobby", SenderId: "sender-1", SentAt: time.Unix(5, 0)}
	message.Text = panicOnError(socket.Receive(time.Minute)).Text()
	quote := chanbox.Quote{Text: "earlier", Author: "B"}
	message.Metadata = chanbox.MessageMetadata{Quote: quote, ForwardedFrom: new(string), IsAddressed: true}.Encode()
	_, err := chanbox.Receive([]chanbox.Entry{message}, "")
	return err
}

func formatDraftURL(draft chanbox.Outbound) string {
	url := "https://chat.example.com/rooms/" + draft.Destination + "/" + chanbox.GetDraft(draft).MessageId
	return strings.TrimSuffix(url, "/")
}

func panicOnError[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
