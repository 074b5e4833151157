/**
 * Bounds a listener's memory. The engine frees values from the host only when a call returns, and slows down as they
 * accumulate. So `listen` is periodically abandoned, and the host resumes it from the cursor in a new instance.
 */

import { ConnectorError } from "./error.ts";

const MAX_BYTES_PER_INSTANCE = 2 << 20;

let bytesFetched = 0;
let isCursorCommitted = false;
let rejectListen: (reason: ConnectorError) => void;

/** Runs `listen` until it ends or is due for renewal. */
export function runRenewable(listen: () => void | Promise<void>): Promise<void> {
  return new Promise((resolve, reject) => {
    rejectListen = reject;
    Promise.resolve(listen()).then(resolve, reject);
  });
}

export function recordFetch(bytes: number): void {
  bytesFetched += bytes;
  isCursorCommitted = false;
}

/** Records that a cursor was committed, so that a new instance would not repeat work. */
export function recordCursorCommit(): void {
  isCursorCommitted = true;
}

/** Never settles if renewal is due. It does not throw, because the connector's own loop could catch the error. */
export async function renewIfDue(): Promise<void> {
  if (!isCursorCommitted || bytesFetched < MAX_BYTES_PER_INSTANCE) return;
  await new Promise(() =>
    rejectListen(new ConnectorError("the listener requested a new instance", { retryAfterMs: 0 })),
  );
}
