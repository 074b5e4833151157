/** Adapts the contract's blocking HTTP import to the Fetch API's types. */

import * as http from "chanbox:connector/http@1.1.0";
import { callHost } from "./error.ts";
import { recordFetch, renewIfDue } from "./renewal.ts";

export type ResponseHead = Pick<Response, "status" | "headers">;

export interface Options {
  method?: string;
  headers?: Record<string, string>;
  timeoutMs?: number;
}

export function buildRequest(
  url: string,
  body: http.Body,
  { method = "GET", headers = {}, timeoutMs }: Options,
): http.Request {
  return { method, url, headers: Object.entries(headers).map(([name, value]) => ({ name, value })), body, timeoutMs };
}

export function toResponseHead({ status, headers }: http.Response | http.DownloadResponse): ResponseHead {
  return { status, headers: new Headers(headers.map(({ name, value }): [string, string] => [name, value])) };
}

export function sendRequest(outboundRequest: http.Request): Response {
  const response = callHost(() => http.fetch(outboundRequest));
  recordFetch(response.body.length);
  return new Response(response.body.length > 0 ? (response.body as BodyInit) : null, toResponseHead(response));
}

/**
 * Replaces `fetch` during `listen`. The engine's implementation leaks seven handles per request, so a listener would
 * reach the handle limit within 300 polls. This implementation blocks timers until the response arrives.
 */
export async function blockingFetch(input: RequestInfo | URL, init?: RequestInit): Promise<Response> {
  await renewIfDue();
  init?.signal?.throwIfAborted();
  const outboundRequest = new Request(input, init);
  const body: http.Body = { tag: "bytes", val: new Uint8Array(await outboundRequest.arrayBuffer()) };
  return sendRequest(
    buildRequest(outboundRequest.url, body, {
      method: outboundRequest.method,
      headers: Object.fromEntries(outboundRequest.headers),
    }),
  );
}
