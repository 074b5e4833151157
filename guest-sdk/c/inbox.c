#include "chanbox.h"
#include "pool.h"

void cb_add_entry(cb_entries *entries, cb_entry entry) {
  // The capacity is a power of two, so the array is full when its length is zero or a power of two.
  size_t count = entries->len;
  if ((count & (count - 1)) == 0) entries->ptr = cb_resize(entries->ptr, (count ? count * 2 : 1) * sizeof(cb_entry));
  entries->ptr[entries->len++] = entry;
}

void cb_add_message(cb_entries *entries, cb_message message) {
  cb_add_entry(entries, (cb_entry){.tag = WIT_TYPES_ENTRY_MESSAGE, .val.message = message});
}

void cb_add_reject(cb_entries *entries, cb_str reason, cb_str raw) {
  cb_add_entry(entries, (cb_entry){.tag = WIT_TYPES_ENTRY_REJECT, .val.reject = {.reason = reason, .raw = raw}});
}

cb_error *cb_receive(cb_entries entries, cb_str cursor) {
  wit_inbox_list_verdict_t verdicts;
  wit_inbox_receive_error_t error;
  if (wit_inbox_receive(&entries, cursor.len > 0 ? &cursor : nullptr, nullptr, &verdicts, &error)) return nullptr;
  return cb_fail(error.tag == WIT_INBOX_RECEIVE_ERROR_FAILED ? error.val.failed : CB_STR("the inbox is full"));
}
