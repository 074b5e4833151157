/** The durable queue of inbound entries. Only `listen` may use it. */

import { type ReceiveError, receive as commitBatch } from "chanbox:connector/inbox@1.1.0";
import type * as wire from "chanbox:connector/types@1.1.0";
import { ConnectorError, getErrorPayload } from "./error.ts";
import type { MessageMetadata } from "./metadata.ts";
import { recordCursorCommit } from "./renewal.ts";
import { toOptionalU64, validateOptionalString, validateString } from "./wire.ts";

export { allows } from "chanbox:connector/inbox@1.1.0";

type RequiredField = "id" | "conversationId" | "senderId" | "text";

/** A file on the platform, which `fetchAttachment` locates by its `reference`. */
export interface Attachment extends Partial<Omit<wire.Attachment, "size">> {
  reference: string;
  size?: number | bigint;
}

/** An inbound event. wit/types.wit documents each field. */
export interface Message
  extends
    Pick<wire.Message, RequiredField>,
    Partial<Omit<wire.Message, RequiredField | "sentAt" | "attachments" | "metadata">> {
  sentAt?: Date;
  attachments?: Attachment[];
  /** The contract's keys, and any of the connector's own. */
  metadata?: MessageMetadata | object;
}

/** Creates a message entry. Throws a `TypeError` if a string field has another type. */
export function message(fields: Message): wire.Entry {
  const { sentAt, attachments, command } = fields;
  const val = {
    id: validateString(fields.id),
    conversationId: validateString(fields.conversationId),
    conversationType: validateString(fields.conversationType ?? ""),
    threadId: validateString(fields.threadId ?? ""),
    replyTo: validateString(fields.replyTo ?? ""),
    senderId: validateString(fields.senderId),
    senderName: validateString(fields.senderName ?? ""),
    senderUsername: validateString(fields.senderUsername ?? ""),
    sentAt: toOptionalU64(sentAt && sentAt.getTime() / 1000),
    eventType: validateString(fields.eventType ?? ""),
    text: validateString(fields.text),
    attachments: attachments?.map(toWireAttachment) ?? [],
    command: command
      ? { name: validateString(command.name), arguments: validateString(command.arguments ?? "") }
      : undefined,
    metadata: fields.metadata ? JSON.stringify(fields.metadata) : "",
  };
  return { tag: "message", val };
}

function toWireAttachment({ reference, mediaType, filename, size, metadata }: Attachment): wire.Attachment {
  return {
    reference: validateString(reference),
    mediaType: validateString(mediaType ?? ""),
    filename: validateString(filename ?? ""),
    size: toOptionalU64(size),
    metadata: validateString(metadata ?? ""),
  };
}

/** A user's response to an approval prompt. */
export function decision(fields: Omit<wire.Decision, "metadata">): wire.Entry {
  const { approvalId, conversationId, senderId, allow } = fields;
  const ids = {
    approvalId: validateString(approvalId),
    conversationId: validateString(conversationId),
    senderId: validateString(senderId),
  };
  return { tag: "decision", val: { ...ids, allow: allow === true, metadata: "" } };
}

/** An unparsable event, which the host quarantines. */
export function reject(reason: string, raw: string, id = ""): wire.Entry {
  return {
    tag: "reject",
    val: { id: validateString(id), reason: validateString(reason), raw: validateString(raw), metadata: "" },
  };
}

/** The inbox was still full when the timeout expired. Retry with the same batch. */
export class Full extends ConnectorError {}

/**
 * Commits `entries` and `cursor` atomically. Acknowledge events to the source only after this returns.
 *
 * Blocks while the inbox is full. If `timeoutMs` is given and expires, throws `Full`.
 */
export function receive(entries: wire.Entry[], cursor?: string, timeoutMs?: number): wire.Verdict[] {
  try {
    const verdicts = commitBatch(entries, validateOptionalString(cursor), timeoutMs);
    if (cursor !== undefined) recordCursorCommit();
    return verdicts;
  } catch (thrown) {
    const error = getErrorPayload<ReceiveError>(thrown);
    throw error.tag === "full" ? new Full("the inbox is full") : new ConnectorError(error.val);
  }
}
