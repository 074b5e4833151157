#include <stdlib.h>

#include "chanbox.h"

static cb_error *on_open(cb_connection *connection) {
  *connection = (cb_connection){.account_id = CB_STR("probe"), .state = CB_STR("ready")};
  connection->metadata = cb_encode_pairing_url(CB_STR("https://chat.example.com/pair/{code}"));
  return nullptr;
}

static cb_error *on_action(cb_str name, [[maybe_unused]] cb_str arguments, cb_str *result) {
  if (cb_equals(name, "fail")) return cb_fail(CB_STR("boom"));
  *result = cb_format("{\"value\":\"%u%u\"}", arc4random(), arc4random());
  if (cb_equals(name, "random")) return nullptr;
  cb_str config, previous_value = CB_STR(""), error;
  cb_connection connection;
  wit_host_config(&config);
  wit_host_current_connection(&connection);
  wit_host_set_condition(&CB_STR("probe"), &CB_STR("recalled"));
  cb_str greeting = cb_json_get(config, "greeting");
  if (!wit_scratch_get(&CB_STR("seen"), &previous_value)) previous_value = CB_STR("");
  *result = cb_format("{\"greeting\":%.*s,\"state\":\"%.*s\",\"seen\":\"%.*s\"}", CB_ARG(greeting),
                      CB_ARG(connection.state), CB_ARG(previous_value));
  return wit_scratch_set(&CB_STR("seen"), &CB_STR("before"), &error) ? nullptr : cb_fail(error);
}

static cb_error *on_listen([[maybe_unused]] cb_str cursor) {
  wit_websocket_own_socket_t owned;
  wit_websocket_socket_event_t event;
  wit_http_network_error_t error;
  if (!wit_websocket_connect(&CB_STR("wss://chat.example.com/socket"), &owned, &error)) return cb_fail(error.message);
  wit_websocket_borrow_socket_t socket = wit_websocket_borrow_socket(owned);
  if (!wit_websocket_method_socket_send(socket, &CB_STR("{\"op\":\"hello\"}"), &error)) return cb_fail(error.message);
  if (!wit_websocket_method_socket_receive(socket, 60000, &event, &error)) return cb_fail(error.message);
  wit_websocket_method_socket_close(socket, 1000);
  cb_message_metadata metadata = {
      .quote = {.text = CB_STR("earlier"), .author = CB_STR("B")}, .forwarded_from = &CB_STR(""), .is_addressed = true};
  cb_entries entries = {};
  cb_add_message(&entries, (cb_message){.id = CB_STR("1"),
                                        .conversation_id = CB_STR("lobby"),
                                        .sender_id = CB_STR("sender-1"),
                                        .text = event.val.text,
                                        .sent_at = {true, 5},
                                        .metadata = cb_encode_metadata(metadata)});
  return cb_receive(entries, CB_STR(""));
}

static cb_error *on_send(const cb_outbound *message, cb_ids *ids) {
  uint32_t file = message->files.ptr[0].handle;
  wit_list_u8_t start;
  wit_http_network_error_t error;
  if (!wit_files_read(file, 0, 2, &start, &error.message)) return cb_fail(error.message);
  wit_http_field_t fields[] = {
      {CB_STR("start"), {.tag = WIT_HTTP_FIELD_VALUE_TEXT, .val.text = {start.ptr, start.len}}},
      {CB_STR("file"), {.tag = WIT_HTTP_FIELD_VALUE_FILE, .val.file = file}},
  };
  wit_http_request_t request = {.method = CB_STR("POST"), .url = CB_STR("https://chat.example.com/files")};
  request.body = (wit_http_body_t){.tag = WIT_HTTP_BODY_MULTIPART, .val.multipart = {fields, 2}};
  wit_http_response_t response;
  if (!wit_http_fetch(&request, &response, &error)) return cb_fail(error.message);
  cb_json_text(cb_json_get((cb_str){response.body.ptr, response.body.len}, "id"), &ids->ptr[ids->len++]);
  return nullptr;
}

static cb_error *on_fetch(const cb_attachment *attachment, cb_file *file) {
  cb_str url = cb_format("https://chat.example.com/files/%.*s", CB_ARG(attachment->reference));
  wit_http_download_response_t response;
  wit_http_network_error_t error;
  if (!wit_http_download(&(wit_http_request_t){.method = CB_STR("GET"), .url = url}, &response, &error)) {
    return cb_fail(error.message);
  }
  *file = response.file;
  return nullptr;
}

static cb_error *on_webhook(const cb_webhook_request *request, cb_entries *entries) {
  wit_types_decision_t decision = {.approval_id = {request->body.ptr, request->body.len},
                                   .conversation_id = CB_STR("lobby"),
                                   .sender_id = CB_STR("sender-1"),
                                   .allow = true};
  cb_add_entry(entries, (cb_entry){.tag = WIT_TYPES_ENTRY_DECISION, .val.decision = decision});
  return nullptr;
}

static cb_str format_draft_url(const cb_outbound *draft) {
  cb_str id = cb_get_draft(draft).message_id;
  return cb_format("https://chat.example.com/rooms/%.*s%s%.*s", CB_ARG(draft->destination), id.len > 0 ? "/" : "",
                   CB_ARG(id));
}

static cb_error *on_update_draft(const cb_outbound *draft) {
  cb_str text = cb_json_quote(draft->parts.ptr[0]);
  cb_str body = cb_format("{\"text\":%.*s,\"number\":%u}", CB_ARG(text), cb_get_draft(draft).number);
  return cb_request("POST", format_draft_url(draft), body, nullptr);
}

static cb_error *on_delete_draft(const cb_outbound *draft) {
  return cb_request("DELETE", format_draft_url(draft), CB_STR(""), nullptr);
}

const cb_connector connector = {.open = on_open,
                                .action = on_action,
                                .listen = on_listen,
                                .send = on_send,
                                .fetch_attachment = on_fetch,
                                .webhook = on_webhook,
                                .update_draft = on_update_draft,
                                .delete_draft = on_delete_draft};
