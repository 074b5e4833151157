// A single server-sent event stream, shared by all views.

/** @import { HostEvent } from "./types.js" */
import { fetchApi } from "./api.js";
import { parseJson } from "./format.js";

const RECONNECT_DELAY_MS = 2000;
/** Views also poll, because quarantines and health changes emit no event. */
const POLL_INTERVAL_MS = 10_000;
const MIN_REFRESH_INTERVAL_MS = 100;

/** @type {Set<(event: HostEvent) => void>} */
const listeners = new Set();

/**
 * @param {AbortSignal} signal
 * @param {(event: HostEvent) => void} listener
 */
export function subscribeToEvents(signal, listener) {
  listeners.add(listener);
  signal.addEventListener("abort", () => listeners.delete(listener));
}

/** Makes every view reload its data. */
export function refreshAll() {
  listeners.forEach((listener) => listener({ type: "missed", seq: 0, session_id: "" }));
}

/**
 * Keeps the stream open while the tab is visible. Hidden tabs disconnect, because browsers allow only six connections
 * to a host.
 * @param {AbortSignal} signal
 * @param {(connected: boolean) => void} onConnectionChange
 */
export function connectEventStream(signal, onConnectionChange) {
  let connection = new AbortController();
  const restartStream = async () => {
    connection.abort();
    connection = new AbortController();
    const connectionSignal = AbortSignal.any([signal, connection.signal]);
    while (!connectionSignal.aborted && !document.hidden) {
      await readEventStream(connectionSignal, onConnectionChange).catch(() => {});
      if (!connectionSignal.aborted) onConnectionChange(false);
      await sleep(RECONNECT_DELAY_MS);
    }
  };
  document.addEventListener("visibilitychange", restartStream, { signal });
  restartStream();
}

/**
 * @param {AbortSignal} signal
 * @param {(connected: boolean) => void} onConnectionChange
 */
async function readEventStream(signal, onConnectionChange) {
  const { body } = await fetchApi("/events", { signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  onConnectionChange(true);
  refreshAll();
  for (let partialLine = "", chunk; (chunk = await reader?.read()) && !chunk.done;) {
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const event = parseJson(line.slice("data:".length));
      listeners.forEach((listener) => listener(event));
    }
  }
}

/**
 * Returns a function that runs `load`. Calls made while it is running are coalesced into one further run.
 * @param {() => Promise<void>} load must handle its own errors
 */
export function coalesceCalls(load) {
  let isRunning = false;
  let isPending = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    while (isPending) {
      isPending = false;
      await load();
      await sleep(MIN_REFRESH_INTERVAL_MS);
    }
    isRunning = false;
  };
}

/**
 * Runs `load` now, and again whenever its data may have changed.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} load
 * @param {(error: unknown) => void} onError
 */
export function refreshOnChange(signal, load, onError, { whileHidden = false } = {}) {
  const refresh = coalesceCalls(() => load().catch((error) => void (signal.aborted || onError(error))));
  subscribeToEvents(signal, ({ type }) => ["text", "reasoning", "row"].includes(type) || refresh());
  const timer = setInterval(() => (document.hidden && !whileHidden) || refresh(), POLL_INTERVAL_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  refresh();
  return refresh;
}

/** @param {number} ms */
function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
