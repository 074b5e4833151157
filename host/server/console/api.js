import { parseJson } from "./format.js";
import { invalidateToken, getToken } from "./token.js";

export class ApiError extends Error {
  /**
   * @param {number} status 0 if no response was received
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * A template tag that percent-encodes each value as one URL component.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} values
 */
export function encodePath(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * @param {string} path relative to /api
 * @param {RequestInit & { headers?: Record<string, string> }} options
 */
export async function fetchApi(path, options = {}) {
  const headers = { authorization: `Bearer ${getToken()}`, ...options.headers };
  const response = await fetch(`api${path}`, { ...options, headers }).catch(() => {
    options.signal?.throwIfAborted();
    throw new ApiError(0, "the host cannot be reached; check that chanbox is running");
  });
  if (response.ok) return response;
  if (response.status === 401 && getToken()) invalidateToken();
  const body = await response.json().catch(() => ({}));
  throw new ApiError(response.status, body.error ?? `the host returned status ${response.status}`);
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 */
export async function getJson(path, signal) {
  return parseJson(await (await fetchApi(path, { signal })).text());
}

/**
 * @param {"POST" | "PUT" | "PATCH" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 */
export async function sendJson(method, path, body) {
  const headers = { "content-type": "application/json" };
  const response = await fetchApi(path, { method, headers, body: JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
}
