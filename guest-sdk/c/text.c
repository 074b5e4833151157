#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chanbox.h"

cb_str cb_format(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(nullptr, 0, format, arguments);
  va_end(arguments);
  if (length < 0) abort();
  char *text = cb_alloc((size_t)length + 1);
  va_start(arguments, format);
  (void)vsnprintf(text, (size_t)length + 1, format, arguments);
  va_end(arguments);
  return (cb_str){(uint8_t *)text, (size_t)length};
}

bool cb_equals(cb_str text, const char *other) {
  return text.len == strlen(other) && (text.len == 0 || memcmp(text.ptr, other, text.len) == 0);
}

cb_str cb_url_escape(cb_str text) {
  cb_str out = {cb_alloc(text.len * 3 + 1), 0};
  for (size_t i = 0; i < text.len; i++) {
    uint8_t byte = text.ptr[i];
    if (isalnum(byte) || (byte && strchr("-._~", byte))) {
      out.ptr[out.len++] = byte;
    } else {
      out.len += (size_t)snprintf((char *)out.ptr + out.len, sizeof "%00", "%%%02X", byte);
    }
  }
  return out;
}

cb_error *cb_fail(cb_str message) {
  cb_error *error = cb_alloc(sizeof(cb_error));
  error->message = message;
  return error;
}
