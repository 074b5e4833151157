// The functions that the generated bindings call.

#include "chanbox.h"
#include "pool.h"

static bool report_result(const cb_error *error, cb_error *out) {
  if (error) *out = *error;
  return !error;
}

static cb_error *make_unsupported_error(const char *operation) {
  cb_error *error = cb_fail(cb_format("this connector does not support %s", operation));
  error->kind = WIT_TYPES_ERROR_KIND_UNSUPPORTED;
  return error;
}

bool exports_chanbox_connector_lifecycle_open(cb_connection *ret, cb_error *err) {
  *ret = (cb_connection){.account_id = CB_STR("default")};
  return report_result(connector.open ? connector.open(ret) : nullptr, err);
}

bool exports_chanbox_connector_lifecycle_close(cb_error *err) {
  return report_result(connector.close ? connector.close() : nullptr, err);
}

bool exports_chanbox_connector_listener_listen(cb_str *maybe_cursor, cb_error *err) {
  cb_retain_pool();
  cb_str cursor = maybe_cursor ? *maybe_cursor : CB_STR("");
  return report_result(connector.listen ? connector.listen(cursor) : make_unsupported_error("listening"), err);
}

bool exports_chanbox_connector_sender_send(cb_outbound *message, wit_types_delivery_t *ret, cb_error *err) {
  cb_ids ids = {cb_alloc((message->parts.len + message->files.len) * sizeof(cb_str)), 0};
  cb_error *error = connector.send ? connector.send(message, &ids) : make_unsupported_error("sending");
  if (error) error->delivered = ids;
  *ret = (wit_types_delivery_t){.message_ids = ids};
  return report_result(error, err);
}

bool exports_chanbox_connector_actions_action(cb_str *name, cb_str *arguments, cb_str *ret, cb_error *err) {
  *ret = CB_STR("");
  return report_result(connector.action ? connector.action(*name, *arguments, ret) : make_unsupported_error("actions"),
                       err);
}

bool exports_chanbox_connector_notices_on_event(cb_execution_event *event, cb_error *err) {
  return report_result(connector.on_event ? connector.on_event(event) : nullptr, err);
}

bool exports_chanbox_connector_indicator_activity(cb_activity_state *state, cb_error *err) {
  return report_result(connector.activity ? connector.activity(state) : nullptr, err);
}

bool exports_chanbox_connector_attachments_fetch_attachment(cb_attachment *attachment, cb_file *ret, cb_error *err) {
  *ret = (cb_file){};
  bool is_supported = connector.fetch_attachment != nullptr;
  return report_result(is_supported ? connector.fetch_attachment(attachment, ret) : make_unsupported_error("downloads"),
                       err);
}

bool exports_chanbox_connector_webhooks_webhook(cb_webhook_request *request,
                                                exports_chanbox_connector_webhooks_list_entry_t *ret, cb_error *err) {
  cb_entries entries = {};
  cb_error *error = connector.webhook ? connector.webhook(request, &entries) : make_unsupported_error("webhooks");
  ret->ptr = entries.ptr;
  ret->len = entries.len;
  return report_result(error, err);
}

bool exports_chanbox_connector_drafts_update_draft(cb_outbound *draft, cb_error *err) {
  return report_result(connector.update_draft ? connector.update_draft(draft) : make_unsupported_error("drafts"), err);
}

bool exports_chanbox_connector_drafts_delete_draft(cb_outbound *draft, cb_error *err) {
  return report_result(connector.delete_draft ? connector.delete_draft(draft) : make_unsupported_error("drafts"), err);
}
