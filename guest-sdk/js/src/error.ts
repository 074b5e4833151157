import { log } from "chanbox:connector/host@1.1.0";
import type { Error as WireError, ErrorKind } from "chanbox:connector/types@1.1.0";

/** An error with a kind for the host. Any other thrown value is treated as `"failed"`. */
export class ConnectorError extends Error {
  override name = "ConnectorError";
  kind: ErrorKind;
  /** The retry delay that the service requested. */
  retryAfterMs: number | undefined;
  /** The message ids of the parts that were delivered before the failure. */
  delivered: string[] = [];

  constructor(message: string, options: { kind?: ErrorKind; retryAfterMs?: number } = {}) {
    super(message);
    this.kind = options.kind ?? "failed";
    this.retryAfterMs = options.retryAfterMs;
  }

  /** Converts `thrown` to a `ConnectorError`. Logs the stack of any other error, because the conversion discards it. */
  static from(thrown: unknown): ConnectorError {
    if (thrown instanceof ConnectorError) return thrown;
    if (thrown instanceof Error) {
      for (const line of `${thrown}\n${thrown.stack}`.trimEnd().split("\n")) log("debug", line);
    }
    return new ConnectorError(String(thrown));
  }

  toWire(): WireError {
    const { kind, message, delivered, retryAfterMs: delay = NaN } = this;
    const retryAfterMs = delay >= 0 ? BigInt(Math.round(Math.min(delay, Number.MAX_SAFE_INTEGER))) : undefined;
    return { kind, message, retryAfterMs, delivered, metadata: "" };
  }
}

/** Returns the error value of a failed import. Rethrows any other `thrown` value. */
export function getErrorPayload<Payload>(thrown: unknown): Payload {
  if (thrown instanceof Object && "payload" in thrown) return thrown.payload as Payload;
  throw thrown;
}

/** Calls an import, and rethrows its error string or error message as a `ConnectorError`. */
export function callHost<T>(call: () => T): T {
  try {
    return call();
  } catch (thrown) {
    const payload = getErrorPayload<string | { message: string }>(thrown);
    throw new ConnectorError(typeof payload === "string" ? payload : payload.message);
  }
}
