// A bot for an example chat service. The host adds the token to each request, as connector.toml specifies.

#include "chanbox.h"

#define API "https://chat.example.com"

static cb_error *get_text(cb_str object, const char *key, cb_str *text) {
  return cb_json_text(cb_json_get(object, key), text) ? nullptr : cb_fail(cb_format("`%s` is not a string", key));
}

static cb_str build_messages_url(cb_str room) {
  cb_str segment = cb_url_escape(room);
  return cb_format(API "/rooms/%.*s/messages", CB_ARG(segment));
}

static cb_error *post_message(cb_str room, cb_str text, cb_str *id) {
  cb_str quoted = cb_json_quote(text), receipt;
  CB_TRY(cb_request("POST", build_messages_url(room), cb_format("{\"text\":%.*s}", CB_ARG(quoted)), &receipt));
  return get_text(receipt, "id", id);
}

static cb_error *parse_message(cb_str item, cb_message *message) {
  CB_TRY(get_text(item, "id", &message->id));
  CB_TRY(get_text(item, "room", &message->conversation_id));
  CB_TRY(get_text(item, "sender", &message->sender_id));
  return get_text(item, "text", &message->text);
}

static cb_error *on_open(cb_connection *connection) {
  cb_str bot;
  CB_TRY(cb_request("GET", CB_STR(API "/me"), CB_STR(""), &bot));
  return get_text(bot, "id", &connection->account_id);
}

static cb_error *on_listen(cb_str cursor) {
  for (;; cursor = cb_release(cursor)) {
    cb_str after = cursor.len > 0 ? cb_url_escape(cursor) : CB_STR("0"), page;
    CB_TRY(cb_request("GET", cb_format(API "/messages?after=%.*s", CB_ARG(after)), CB_STR(""), &page));
    CB_TRY(get_text(page, "next", &cursor));
    cb_entries entries = {};
    for (cb_str items = cb_json_get(page, "messages"), item = {}; cb_json_next(items, &item);) {
      cb_message message = {};
      cb_error *error = parse_message(item, &message);
      // An unparsable item becomes a reject, which the host quarantines, so that it does not block later items.
      error ? cb_add_reject(&entries, error->message, item) : cb_add_message(&entries, message);
    }
    CB_TRY(cb_receive(entries, cursor));
  }
}

static cb_error *on_send(const cb_outbound *message, cb_ids *ids) {
  for (; ids->len < message->parts.len; ids->len++) {
    CB_TRY(post_message(message->destination, message->parts.ptr[ids->len], &ids->ptr[ids->len]));
  }
  return nullptr;
}

static cb_error *on_action([[maybe_unused]] cb_str name, cb_str arguments, cb_str *result) {
  cb_str room, id;
  CB_TRY(get_text(arguments, "room", &room));
  CB_TRY(get_text(arguments, "id", &id));
  cb_str messages = build_messages_url(room), segment = cb_url_escape(id), quoted = cb_json_quote(id);
  *result = cb_format("{\"deleted\":%.*s}", CB_ARG(quoted));
  return cb_request("DELETE", cb_format("%.*s/%.*s", CB_ARG(messages), CB_ARG(segment)), CB_STR(""), nullptr);
}

static cb_error *on_event(const cb_execution_event *event) {
  if (event->phase != WIT_TYPES_PHASE_WAITING_FOR_APPROVAL) return nullptr;
  cb_str id;
  return post_message(event->conversation_id, cb_format("Approval needed: %.*s", CB_ARG(event->tool_name)), &id);
}

const cb_connector connector = {
    .open = on_open, .listen = on_listen, .send = on_send, .action = on_action, .on_event = on_event};
