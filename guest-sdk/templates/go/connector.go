// A bot for an example chat service. The host adds the token to each request, as connector.toml specifies.
package main

import (
	"cmp"
	"encoding/json"
	"net/url"

	"chanbox"
)

const api = "https://chat.example.com"

func init() {
	chanbox.Export(chanbox.Connector{Open: open, Listen: listen, Send: send, Action: runAction, OnEvent: onEvent})
}

// main is required but never runs: the host calls the exports.
func main() {}

func open() (chanbox.Connection, error) {
	var bot struct{ Id string }
	err := chanbox.Request{URL: api + "/me"}.Decode(&bot)
	return chanbox.Connection{AccountId: bot.Id}, err
}

func listen(cursor string) error {
	for {
		var page struct {
			Messages []json.RawMessage
			Next     string
		}
		poll := chanbox.Request{URL: api + "/messages?after=" + url.QueryEscape(cmp.Or(cursor, "0"))}
		if err := poll.Decode(&page); err != nil {
			return err
		}
		if page.Next == "" {
			return &chanbox.Error{Message: "the response has no `next`"}
		}
		cursor = page.Next
		var entries []chanbox.Entry
		for _, item := range page.Messages {
			entries = append(entries, parseItem(item))
		}
		if _, err := chanbox.Receive(entries, cursor); err != nil {
			return err
		}
	}
}

// An unparsable item becomes a reject, which the host quarantines, so that it does not block later items.
func parseItem(raw json.RawMessage) chanbox.Entry {
	var item struct{ Id, Room, Sender, Text string }
	if err := json.Unmarshal(raw, &item); err != nil {
		return chanbox.Reject{Reason: err.Error(), Raw: string(raw)}
	}
	return chanbox.Message{Id: item.Id, ConversationId: item.Room, SenderId: item.Sender, Text: item.Text}
}

func send(message chanbox.Outbound) (ids []string, err error) {
	for _, text := range message.Parts {
		id, err := postMessage(message.Destination, text)
		if err != nil {
			return ids, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func runAction(_ string, arguments json.RawMessage) (any, error) {
	var target struct{ Room, Id string }
	if err := json.Unmarshal(arguments, &target); err != nil {
		return nil, err
	}
	request := chanbox.Request{Method: "DELETE", URL: buildMessagesURL(target.Room) + "/" + url.PathEscape(target.Id)}
	return map[string]string{"deleted": target.Id}, request.Decode(nil)
}

func onEvent(event chanbox.ExecutionEvent) (err error) {
	if event.Phase == chanbox.PhaseWaitingForApproval {
		_, err = postMessage(event.ConversationId, "Approval needed: "+event.ToolName)
	}
	return err
}

func postMessage(room, text string) (string, error) {
	var receipt struct{ Id string }
	request := chanbox.Request{Method: "POST", URL: buildMessagesURL(room), Body: map[string]string{"text": text}}
	err := request.Decode(&receipt)
	if err == nil && receipt.Id == "" {
		err = &chanbox.Error{Kind: chanbox.OutcomeUnknown, Message: "the response has no `id`"}
	}
	return receipt.Id, err
}

func buildMessagesURL(room string) string {
	return api + "/rooms/" + url.PathEscape(room) + "/messages"
}
