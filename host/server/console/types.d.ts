// The API's response types, limited to the fields that the console reads. Only the type checker loads this file.

declare global {
  interface JSON {
    rawJSON(text: string): object;
  }
}

export type Json = null | boolean | number | string | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json };

export interface Session {
  id: string;
  kind: "chat" | "shared" | "operator";
  title: string;
  owner: { channel: string; conversation_id: string } | null;
  created_at: string;
  active_at: string;
  queued: number;
  running: boolean;
}

export interface FileInfo {
  filename: string;
  media_type: string;
  size: number;
}
export type Asset = FileInfo & { id: string };
export type Upload = Asset & { message_id: string | null };

export interface InputCapabilities {
  file_media_types: string[];
  max_files: number | null;
  max_file_bytes: number | null;
}

export type ToolCall = { id: string; name: string; arguments: string };
export type UserRow = { id: number; role: "user"; header: string; text: string; files: FileInfo[] };
export type AssistantRow = { id: number; role: "assistant"; text: string; calls: ToolCall[]; warnings?: string[] };
export type ToolRow = { id: number; role: "tool"; call_id: string; content: string; failed: boolean };
export type Row = UserRow | AssistantRow | ToolRow;

export interface RunUsage {
  run_id: string;
  item: number | null;
  last_row: number;
  input_tokens: number;
  output_tokens: number;
  cached_input_tokens: number;
}

export interface Delivery {
  id: string;
  channel: string;
  origin: { session_id: string; anchor: number; position: number };
  created_at: string;
  format: "plain" | "markdown";
  text: string;
  assets: Asset[];
}

export interface Approval {
  id: string;
  session_id: string;
  call_id: string;
  tool_name: string;
  arguments: JsonObject;
  expires_at: string;
}

export interface UndeliveredMessage {
  channel: string;
  message: { destination: string; text: string; files: { filename: string }[] };
}

export interface Item {
  id: number;
  state: string;
  channel: string;
  session: string;
  received_at: string;
  due_at: string | null;
  attempts: number;
  note: string;
  undelivered?: UndeliveredMessage[];
  message?: { text: string; sender_id: string; attachments?: { filename: string }[] };
  reject?: { reason: string; raw: string };
}

export interface Send {
  id: number;
  item: number | null;
  channel: string;
  destination: string;
  action: string;
  text: string;
  started_at: string;
  outcome: string;
  message_ids: string[];
  error: string;
}

export interface Conversation {
  session: Session;
  seq: number;
  rows: Row[];
  more: boolean;
  summary: string | null;
  deliveries: { boundary: number; earlier: Delivery[]; current: Delivery[] };
  usage: RunUsage[];
  uploads: Upload[];
  unfinished: Item[];
  run: { item: number; draft: { row: number; text: string } | null } | null;
  approvals: Approval[];
}

export type HostEvent = { seq: number; session_id: string } & (
  | { type: "text"; row: number; text: string }
  | { type: "text_discarded" }
  | { type: "row"; row: Row }
  | { type: "run_started" | "run_ended"; item: number }
  | { type: "approval_requested"; approval: Approval }
  | { type: "approval_settled"; approval_id: string }
  | { type: "session" | "queued" | "reasoning" | "delivery" | "compacted" | "channel" | "missed" }
);

export interface ChannelStatus {
  state: string;
  last_progress: string | null;
  last_error: string | null;
  last_error_at: string | null;
  restarts: number;
  webhook_url: string | null;
  admitted_senders: number;
  health: { conditions: Record<string, string>; memory_peak: number };
}

export interface Status {
  channels: ChannelStatus[];
  counts: Record<"queued" | "running" | "unanswered" | "failed" | "interrupted" | "quarantined", number>;
  unknown_sends: number;
  problems: Record<string, string>;
}

export interface Schema {
  type?: Json;
  title?: string;
  description?: string;
  default?: Json;
  enum?: Json[];
  examples?: Json[];
  writeOnly?: boolean;
  required?: string[];
  properties?: Record<string, Schema>;
}

export interface Permission {
  group: string;
  name: string;
  summary: string;
  details: string[];
  warnings: string[];
}

export interface Connector {
  source: string;
  name: string;
  version: string;
  description: string;
  sha256: string;
  config_schema: Schema;
  permissions: Permission[];
}

export interface Channel {
  name: string;
  enabled: boolean;
  allow_from: string[];
  allow_chats: string[];
  notices: boolean;
  failure_notices: boolean;
  auto_reply: boolean;
  chat_approvals: boolean;
  config: JsonObject;
  secrets: string[];
  connector: Connector | null;
  problem: string | null;
  status: ChannelStatus | null;
}

export interface Configuration {
  revision: string;
  channels: Channel[];
  connectors: Connector[];
}
