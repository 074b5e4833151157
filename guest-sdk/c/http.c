#include <stdlib.h>

#include "chanbox.h"

cb_error *cb_request(const char *method, cb_str url, cb_str body, cb_str *response_body) {
  wit_http_header_t json_type = {CB_STR("content-type"), CB_STR("application/json")};
  wit_http_request_t request = {.method = cb_format("%s", method), .url = url};
  if (body.len > 0) {
    request.headers = (wit_http_list_header_t){&json_type, 1};
    request.body = (wit_http_body_t){.tag = WIT_HTTP_BODY_BYTES, .val.bytes = {body.ptr, body.len}};
  }
  wit_http_response_t response;
  wit_http_network_error_t error;
  if (!wit_http_fetch(&request, &response, &error)) return cb_fail(error.message);
  CB_TRY(cb_check_status(response.status, response.headers));
  if (!response_body) return nullptr;
  *response_body = (cb_str){response.body.ptr, response.body.len};
  return cb_json_is_valid(*response_body) ? nullptr : cb_fail(CB_STR("the response body is not valid JSON"));
}

cb_error *cb_check_status(uint16_t status, wit_http_list_header_t headers) {
  if (status / 100 == 2) return nullptr;
  cb_error *error = cb_fail(cb_format("the service returned HTTP %d", status));
  if (status == 401) error->kind = WIT_TYPES_ERROR_KIND_FATAL;
  for (size_t i = 0; i < headers.len; i++) {
    if (!cb_equals(headers.ptr[i].name, "retry-after")) continue;
    double milliseconds = strtod((char *)cb_format("%.*s", CB_ARG(headers.ptr[i].value)).ptr, nullptr) * 1000;
    if (milliseconds > 0 && milliseconds < 1e15)
      error->retry_after_ms = (wit_option_u64_t){true, (uint64_t)milliseconds};
  }
  return error;
}
