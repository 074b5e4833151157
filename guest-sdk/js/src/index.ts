/** The chanbox connector SDK for JavaScript and TypeScript. Make `defineConnector({...})` the default export. */

export type {
  ActivityState,
  Attachment,
  Command,
  Entry,
  ErrorKind,
  ExecutionEvent,
  File,
  Format,
  Outbound,
  Phase,
  Verdict,
  WebhookRequest,
} from "chanbox:connector/types@1.1.0";
export { type Connection, type Connector, defineConnector, deliver } from "./connector.ts";
export { ConnectorError } from "./error.ts";
export * as files from "./files.ts";
export * as host from "./host.ts";
export * as http from "./http.ts";
export * as inbox from "./inbox.ts";
export { type Draft, type MessageMetadata, type NoticeKind, type Quote, getDraft, getNoticeKind } from "./metadata.ts";
export * as scratch from "./scratch.ts";
export { Socket } from "./websocket.ts";
