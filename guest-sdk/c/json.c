// A minimal JSON parser, because WASI's libc has none and C has no package registry. Authors can use another library.

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chanbox.h"

enum { MAX_DEPTH = 64, REPLACEMENT_CHARACTER = 0xFFFD };

static const char ESCAPE_LETTERS[] = "\"\\/bfnrt";
static const char ESCAPED_CHARACTERS[] = "\"\\/\b\f\n\r\t";

// Makes libc's multibyte functions use UTF-8.
[[gnu::constructor]] static void set_utf8_locale(void) { (void)setlocale(LC_CTYPE, "C.UTF-8"); }

// Each function below consumes a prefix of `rest`, and returns true if it matched.

static bool advance(cb_str *rest, size_t count) {
  *rest = (cb_str){rest->ptr + count, rest->len - count};
  return true;
}

static bool consume_one_of(cb_str *rest, const char *bytes) {
  return rest->len > 0 && *rest->ptr && strchr(bytes, *rest->ptr) && advance(rest, 1);
}

static bool consume_run_of(cb_str *rest, const char *bytes) {
  size_t initial_length = rest->len;
  while (consume_one_of(rest, bytes)) {
  }
  return rest->len < initial_length;
}

static bool consume_literal(cb_str *rest, const char *literal) {
  size_t length = strlen(literal);
  return rest->len >= length && memcmp(rest->ptr, literal, length) == 0 && advance(rest, length);
}

static bool consume_token(cb_str *rest, const char *token) {
  consume_run_of(rest, " \t\r\n");
  return consume_literal(rest, token);
}

static bool consume_number(cb_str *rest) {
  const char *digits = "0123456789";
  consume_literal(rest, "-");
  if (!consume_literal(rest, "0") && !consume_run_of(rest, digits)) return false;
  if (consume_literal(rest, ".") && !consume_run_of(rest, digits)) return false;
  if (!consume_one_of(rest, "eE")) return true;
  consume_one_of(rest, "+-");
  return consume_run_of(rest, digits);
}

static bool consume_code_unit(cb_str *rest, wchar_t *unit) {
  char hex[5] = {};
  if (!consume_literal(rest, "\\u") || rest->len < 4) return false;
  *unit = (wchar_t)strtol(memcpy(hex, rest->ptr, 4), nullptr, 16);
  return strspn(hex, "0123456789abcdefABCDEF") == 4 && advance(rest, 4);
}

static bool consume_escape(cb_str *rest, wchar_t *character) {
  const char *escape_letter = rest->len > 1 && rest->ptr[1] ? strchr(ESCAPE_LETTERS, rest->ptr[1]) : nullptr;
  if (escape_letter) {
    *character = (unsigned char)ESCAPED_CHARACTERS[escape_letter - ESCAPE_LETTERS];
    return advance(rest, 2);
  }
  if (!consume_code_unit(rest, character)) return false;
  if (*character < 0xD800 || *character > 0xDFFF) return true;
  cb_str lookahead = *rest;
  wchar_t low = 0;
  bool is_pair = *character < 0xDC00 && consume_code_unit(&lookahead, &low) && low >= 0xDC00 && low <= 0xDFFF;
  *character = is_pair ? 0x10000 + ((*character - 0xD800) << 10) + (low - 0xDC00) : REPLACEMENT_CHARACTER;
  if (is_pair) *rest = lookahead;
  return true;
}

static bool consume_character(cb_str *rest, wchar_t *character) {
  if (rest->len == 0 || *rest->ptr < ' ') return false;
  if (*rest->ptr == '\\') return consume_escape(rest, character);
  *character = *rest->ptr;
  int length = *character < 0x80 ? 1 : mbtowc(character, (const char *)rest->ptr, rest->len);
  return length > 0 && advance(rest, (size_t)length);
}

// Appends the decoded string to `text`, unless `text` is null.
static bool consume_string(cb_str *rest, cb_str *text) {
  if (!consume_token(rest, "\"")) return false;
  while (rest->len == 0 || *rest->ptr != '"') {
    wchar_t character = 0;
    if (!consume_character(rest, &character)) return false;
    if (text) text->len += (size_t)wctomb((char *)text->ptr + text->len, character);
  }
  return advance(rest, 1);
}

static bool consume_value(cb_str *rest, int depth) {
  bool is_object = consume_token(rest, "{");
  if (!is_object && !consume_literal(rest, "[")) {
    if (rest->len > 0 && *rest->ptr == '"') return consume_string(rest, nullptr);
    return consume_literal(rest, "true") || consume_literal(rest, "false") || consume_literal(rest, "null") ||
           consume_number(rest);
  }
  const char *end = is_object ? "}" : "]";
  if (depth == MAX_DEPTH) return false;
  if (consume_token(rest, end)) return true;
  do {
    if (is_object && !(consume_string(rest, nullptr) && consume_token(rest, ":"))) return false;
    if (!consume_value(rest, depth + 1)) return false;
  } while (consume_token(rest, ","));
  return consume_token(rest, end);
}

// Returns the source text of the next value, or an empty slice if it is invalid.
static cb_str consume_value_span(cb_str *rest) {
  consume_token(rest, "");
  uint8_t *start = rest->ptr;
  return consume_value(rest, 0) ? (cb_str){start, (size_t)(rest->ptr - start)} : (cb_str){};
}

bool cb_json_is_valid(cb_str json) { return consume_value(&json, 0) && consume_token(&json, "") && json.len == 0; }

cb_str cb_json_get(cb_str object, const char *key) {
  for (bool has_member = consume_token(&object, "{"); has_member; has_member = consume_token(&object, ",")) {
    cb_str name;
    if (!cb_json_text(consume_value_span(&object), &name) || !consume_token(&object, ":")) break;
    cb_str value = consume_value_span(&object);
    if (cb_equals(name, key)) return value;
  }
  return (cb_str){};
}

bool cb_json_next(cb_str array, cb_str *item) {
  if (item->len > 0) advance(&array, (size_t)(item->ptr + item->len - array.ptr));
  *item = consume_token(&array, item->len > 0 ? "," : "[") ? consume_value_span(&array) : (cb_str){};
  return item->len > 0;
}

bool cb_json_text(cb_str value, cb_str *text) {
  // `value.len` bytes suffice, because no escape sequence is shorter than its character.
  *text = (cb_str){cb_alloc(value.len), 0};
  return consume_string(&value, text);
}

cb_str cb_json_quote(cb_str text) {
  cb_str out = {cb_alloc(text.len * 6 + sizeof "\"\""), 0};
  out.ptr[out.len++] = '"';
  for (size_t i = 0; i < text.len; i++) {
    uint8_t byte = text.ptr[i];
    if (byte < ' ' || byte == '"' || byte == '\\') {
      out.len += (size_t)snprintf((char *)out.ptr + out.len, sizeof "\\u0000", "\\u%04x", byte);
    } else {
      out.ptr[out.len++] = byte;
    }
  }
  out.ptr[out.len++] = '"';
  return out;
}
