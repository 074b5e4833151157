/** Additions to `fetch`: conversion of statuses to `ConnectorError`, and transfers of host-side files. */

import * as http from "chanbox:connector/http@1.1.0";
import { ConnectorError, callHost } from "./error.ts";
import { type Options, type ResponseHead, buildRequest, sendRequest, toResponseHead } from "./transport.ts";

/** Creates an error for a response: fatal for status 401, and with the delay from `Retry-After`. */
export function error({ status, headers }: ResponseHead, message: string): ConnectorError {
  const retryAfterMs = Number(headers.get("retry-after") || NaN) * 1000;
  return new ConnectorError(message, { kind: status === 401 ? "fatal" : "failed", retryAfterMs });
}

/** Returns `response` if its status is 2xx. Otherwise throws the result of `error`. */
export function ok<A extends ResponseHead>(response: A): A {
  if (response.status < 200 || response.status > 299) {
    throw error(response, `the service returned HTTP ${response.status}`);
  }
  return response;
}

/** Posts one file as the whole body, or a map of fields as `multipart/form-data`. */
export function upload(
  url: string,
  content: http.File | Map<string, string | http.File>,
  options: Options = {},
): Response {
  const [body, headers]: [http.Body, Options["headers"]] =
    content instanceof Map
      ? [{ tag: "multipart", val: [...content].map(toWireField) }, options.headers]
      : [
          { tag: "file", val: content.handle },
          { "content-type": content.mediaType, ...options.headers },
        ];
  return sendRequest(buildRequest(url, body, { method: "POST", ...options, headers }));
}

/** Sends a request, and stores the response body in a host-side file. */
export function download(url: string, options: Options = {}): ResponseHead & { file: http.File } {
  const response = callHost(() => http.download(buildRequest(url, { tag: "empty" }, options)));
  return { ...toResponseHead(response), file: response.file };
}

function toWireField([name, value]: [string, string | http.File]): http.Field {
  return { name, value: typeof value === "string" ? { tag: "text", val: value } : { tag: "file", val: value.handle } };
}
