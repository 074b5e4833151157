// The `metadata` keys that the contract defines.

#include "chanbox.h"

enum { DECIMAL_BASE = 10 };

// Appends a member to `members`, the text between the braces of an object.
static void append_member(cb_str *members, const char *key, cb_str value) {
  *members = cb_format("%.*s%s\"%s\":%.*s", CB_ARG(*members), members->len > 0 ? "," : "", key, CB_ARG(value));
}

static void append_text(cb_str *members, const char *key, cb_str text) {
  if (text.len > 0) append_member(members, key, cb_json_quote(text));
}

static void append_flag(cb_str *members, const char *key, bool is_set) {
  if (is_set) append_member(members, key, CB_STR("true"));
}

cb_str cb_encode_metadata(cb_message_metadata metadata) {
  cb_str quote = CB_STR("");
  append_text(&quote, "text", metadata.quote.text);
  append_text(&quote, "author", metadata.quote.author);
  append_text(&quote, "title", metadata.quote.title);
  append_flag(&quote, "is_forward", metadata.quote.is_forward);

  cb_str members = CB_STR("");
  if (quote.len > 0) append_member(&members, "quote", cb_format("{%.*s}", CB_ARG(quote)));
  if (metadata.forwarded_from) append_member(&members, "forwarded_from", cb_json_quote(*metadata.forwarded_from));
  append_text(&members, "group_id", metadata.group_id);
  append_flag(&members, "may_continue", metadata.may_continue);
  append_flag(&members, "is_edit", metadata.is_edit);
  append_flag(&members, "is_addressed", metadata.is_addressed);
  return cb_format("{%.*s}", CB_ARG(members));
}

cb_str cb_encode_pairing_url(cb_str url) {
  cb_str quoted_url = cb_json_quote(url);
  return cb_format("{\"pairing_url\":%.*s}", CB_ARG(quoted_url));
}

cb_draft cb_get_draft(const cb_outbound *message) {
  cb_draft draft = {};
  cb_str fields = cb_json_get(message->metadata, "draft");
  cb_str digits = cb_json_get(fields, "number");
  for (size_t i = 0; i < digits.len; i++)
    draft.number = (draft.number * DECIMAL_BASE) + (digits.ptr[i] - '0');
  cb_json_text(cb_json_get(fields, "message_id"), &draft.message_id);
  return draft;
}

cb_str cb_get_notice_kind(const cb_execution_event *event) {
  cb_str kind;
  cb_json_text(cb_json_get(event->metadata, "notice"), &kind);
  return kind;
}
