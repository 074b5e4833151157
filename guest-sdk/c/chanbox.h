// The chanbox connector SDK for C. Define `connector` with the callbacks that the connector implements.
//
// Every value that the SDK or the host returns is allocated in one memory pool, so never call `free` on it. Every call
// except `listen` runs in a new instance, and `listen` frees the pool with `cb_release`.
//
// For config, the log, scratch storage, files and WebSocket, call the `wit_` functions in generated/wit.h.

#pragma once

#include "generated/wit.h"

// The contract's records, which wit/types.wit documents. A zeroed field is absent.
typedef wit_types_activity_state_t cb_activity_state;
typedef wit_types_attachment_t cb_attachment;
typedef wit_types_connection_t cb_connection;
typedef wit_types_entry_t cb_entry;
typedef wit_types_error_t cb_error;
typedef wit_types_execution_event_t cb_execution_event;
typedef wit_types_file_t cb_file;
typedef wit_types_message_t cb_message;
typedef wit_types_outbound_t cb_outbound;
typedef wit_types_webhook_request_t cb_webhook_request;
typedef wit_inbox_list_entry_t cb_entries;
typedef wit_list_string_t cb_ids;

// A UTF-8 string with an explicit length. It is not NUL-terminated.
typedef wit_string_t cb_str;

// The callbacks that the manifest's `capabilities` declare; leave the others null. Each returns null or an error.
typedef struct {
  // Validates the credentials and identifies the account. The host calls this first.
  cb_error *(*open)(cb_connection *connection);
  // Releases resources. The host calls this last, even if `open` failed.
  cb_error *(*close)(void);
  // Passes the events after `cursor`, which may be empty, to `cb_receive`. After an error the host restarts it.
  cb_error *(*listen)(cb_str cursor);
  // Makes one send attempt. `ids` has capacity for one id per part and file: append each id as it is delivered.
  cb_error *(*send)(const cb_outbound *message, cb_ids *ids);
  // Executes the action `name`. `arguments` and `result` are JSON objects.
  cb_error *(*action)(cb_str name, cb_str arguments, cb_str *result);
  // Reports a run's progress in the chat, with at most one effect request.
  cb_error *(*on_event)(const cb_execution_event *event);
  // Shows or hides the typing indicator. The host calls this once per `activity_interval` in the manifest.
  cb_error *(*activity)(const cb_activity_state *state);
  // Downloads an attachment of an inbound message.
  cb_error *(*fetch_attachment)(const cb_attachment *attachment, cb_file *file);
  // Parses a webhook request that the host has verified. The host commits the entries, then responds.
  cb_error *(*webhook)(const cb_webhook_request *request, cb_entries *entries);
  // Shows the start of a reply, with at most one request. Edits the message in `cb_get_draft(draft)`, if any.
  cb_error *(*update_draft)(const cb_outbound *draft);
  // Deletes the message in `cb_get_draft(draft)`, with at most one request.
  cb_error *(*delete_draft)(const cb_outbound *draft);
} cb_connector;

extern const cb_connector connector;

// Memory

// Allocates `size` zeroed bytes in the pool. Never returns null: the host terminates a guest at its memory limit.
void *cb_alloc(size_t size);

// Frees every pool allocation made since `listen` started, and returns a copy of `keep`.
cb_str cb_release(cb_str keep);

// Text

#define CB_STR(literal) ((cb_str){(uint8_t *)("" literal), sizeof(literal) - 1})

// Expands to the printf arguments for `%.*s`.
#define CB_ARG(text) (int)(text).len, (const char *)(text).ptr

[[gnu::format(printf, 1, 2)]] cb_str cb_format(const char *format, ...);

bool cb_equals(cb_str text, const char *other);

// Percent-encodes `text` for use as one path segment or a query value.
cb_str cb_url_escape(cb_str text);

// Errors

// Creates a transient error. Set its `kind` or `retry_after_ms` if they apply.
cb_error *cb_fail(cb_str message);

// Returns from the calling function if `call` returns an error.
#define CB_TRY(call)                                                                                                   \
  do {                                                                                                                 \
    cb_error *cb_try_error = (call);                                                                                   \
    if (cb_try_error) return cb_try_error;                                                                             \
  } while (0)

// JSON is parsed in place: a value is a slice of the source text, and an absent value is an empty slice.

// Returns true if `json` is exactly one UTF-8 JSON value, nested at most 64 levels. The functions below require this.
bool cb_json_is_valid(cb_str json);

// Returns the value of the member `key` of `object`.
cb_str cb_json_get(cb_str object, const char *key);

// Advances `item`, which must initially be empty, to the next element of `array`. Returns false at the end.
bool cb_json_next(cb_str array, cb_str *item);

// Decodes the JSON string `value` into `text`. Returns false if `value` is not a string.
bool cb_json_text(cb_str value, cb_str *text);

// Encodes `text` as a JSON string, including the quotes.
cb_str cb_json_quote(cb_str text);

// HTTP. For other bodies and headers, call `wit_http_fetch` and pass its response to `cb_check_status`.

// Sends a request with `body` as JSON, unless it is empty. Fails on a non-2xx status. If `response_body` is not null,
// it receives the response body, which must be JSON.
cb_error *cb_request(const char *method, cb_str url, cb_str body, cb_str *response_body);

// Returns null for a 2xx `status`. Otherwise returns an error: fatal for 401, and with the delay from `Retry-After`.
cb_error *cb_check_status(uint16_t status, wit_http_list_header_t headers);

// Metadata. wit/types.wit documents each key.

// The context of an inbound message. The host renders it, so the message's `text` must not repeat it.
typedef struct {
  // The message that this one quotes or replies to. `text` may have at most 8 KiB.
  struct {
    cb_str text, author, title;
    bool is_forward;
  } quote;
  // Null unless the message is a forward. Points to an empty string if the author is hidden.
  const cb_str *forwarded_from;
  cb_str group_id;
  bool may_continue, is_edit, is_addressed;
} cb_message_metadata;

// Returns the JSON for the `metadata` of a `cb_message`. Zeroed fields are omitted.
cb_str cb_encode_metadata(cb_message_metadata metadata);

// Returns the JSON for the `metadata` of a `cb_connection` with a deep link, which must contain `{code}`.
cb_str cb_encode_pairing_url(cb_str url);

// The draft of a call. `number` is 0 if there is none, and `message_id` is empty until it has a message.
typedef struct {
  uint32_t number;
  cb_str message_id;
} cb_draft;

// Returns the draft of `message`. If that has a message, `send` edits it instead of posting its first one.
cb_draft cb_get_draft(const cb_outbound *message);

// Returns the qualifier of a failure event: "delayed", "incomplete" or "unreadable". Empty if it has none.
cb_str cb_get_notice_kind(const cb_execution_event *event);

// The inbox

void cb_add_message(cb_entries *entries, cb_message message);

// Appends an unparsable event, which the host quarantines.
void cb_add_reject(cb_entries *entries, cb_str reason, cb_str raw);

// Appends an entry of any kind to `entries`, which must initially be zeroed.
void cb_add_entry(cb_entries *entries, cb_entry entry);

// Commits `entries` and `cursor`, unless it is empty, atomically. Acknowledge events only after this succeeds.
cb_error *cb_receive(cb_entries entries, cb_str cursor);
