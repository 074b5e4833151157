/** The `metadata` keys that the contract defines. wit/types.wit documents each one. */

import type * as wire from "chanbox:connector/types@1.1.0";

/** The message that an inbound message quotes or replies to. `text` may have at most 8 KiB. */
export interface Quote {
  text?: string;
  author?: string;
  title?: string;
  is_forward?: boolean;
}

/** The context of an inbound message. The host renders it, so the message's `text` must not repeat it. */
export interface MessageMetadata {
  quote?: Quote;
  forwarded_from?: string;
  group_id?: string;
  may_continue?: boolean;
  is_edit?: boolean;
  is_addressed?: boolean;
}

/** The draft of a call. `number` is 0 if there is none, and `messageId` is empty until it has a message. */
export interface Draft {
  number: number;
  messageId: string;
}

export type NoticeKind = "delayed" | "incomplete" | "unreadable";

/** Returns the draft of `message`. If that has a message, `send` edits it instead of posting its first one. */
export function getDraft(message: wire.Outbound): Draft {
  const { draft } = JSON.parse(message.metadata || "{}");
  return { number: draft?.number ?? 0, messageId: draft?.message_id ?? "" };
}

/** Returns the qualifier of a failure event, if it has one. */
export function getNoticeKind(event: wire.ExecutionEvent): NoticeKind | undefined {
  return JSON.parse(event.metadata || "{}").notice;
}
