import type * as wire from "chanbox:connector/types@1.1.0";
import { ConnectorError } from "./error.ts";
import { type JsonObject, validateString } from "./wire.ts";

type Awaitable<T> = T | Promise<T>;

/** The result of `open`. */
export interface Connection {
  /** The bot's stable id. */
  accountId: string;
  /** Connector-defined state for later instances. */
  state?: string;
  /** A deep link that contains `{code}`, with which a user pairs. */
  pairingUrl?: string;
}

/**
 * Implement the methods that the manifest's `capabilities` declare.
 *
 * Every call except `listen` runs in a new instance: share state through `Connection.state` or `scratch`.
 */
export interface Connector {
  /** Validates the credentials and identifies the account. The host calls this first. */
  open?(): Awaitable<Connection>;
  /** Releases resources. The host calls this last, even if `open` failed. */
  close?(): Awaitable<void>;
  /** Passes the events after `cursor` to `inbox.receive`. After an error the host restarts it with backoff. */
  listen?(cursor: string | undefined): Awaitable<void>;
  /** Makes one send attempt, and returns a message id for each part and file. See `deliver`. */
  send?(message: wire.Outbound): Awaitable<string[]>;
  /** Executes the action `name`. The host has validated the arguments against its schema in the manifest. */
  action?(name: string, args: JsonObject): Awaitable<object>;
  /** Reports a run's progress in the chat, with at most one effect request. */
  onEvent?(event: wire.ExecutionEvent): Awaitable<void>;
  /** Shows or hides the typing indicator. The host calls this once per `activity_interval` in the manifest. */
  activity?(state: wire.ActivityState): Awaitable<void>;
  /** Downloads an attachment of an inbound message. */
  fetchAttachment?(attachment: wire.Attachment): Awaitable<wire.File>;
  /** Parses a webhook request that the host has verified. The host commits the entries, then responds. */
  webhook?(request: wire.WebhookRequest): Awaitable<wire.Entry[]>;
  /** Shows the start of a reply, with at most one request. Edits the message in `getDraft(draft)`, if any. */
  updateDraft?(draft: wire.Outbound): Awaitable<void>;
  /** Deletes the message in `getDraft(draft)`, with at most one request. */
  deleteDraft?(draft: wire.Outbound): Awaitable<void>;
}

/** Returns `connector` unchanged, so that its methods are type-checked. */
export function defineConnector(connector: Connector): Connector {
  return connector;
}

/** Calls `send` for each piece in order, and returns the message ids. An error lists the ids delivered so far. */
export async function deliver<Piece>(
  pieces: Iterable<Piece>,
  send: (piece: Piece, index: number) => Awaitable<string>,
): Promise<string[]> {
  const delivered: string[] = [];
  try {
    for (const piece of pieces) delivered.push(validateString(await send(piece, delivered.length)));
  } catch (thrown) {
    throw Object.assign(ConnectorError.from(thrown), { delivered });
  }
  return delivered;
}
