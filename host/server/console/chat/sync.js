// Synchronizes a local copy of one conversation with the host.

/** @import { Conversation, HostEvent } from "../types.js" */
import { getJson, encodePath } from "../api.js";
import { coalesceCalls, subscribeToEvents } from "../events.js";

/** Events that carry too little data to apply, and so require a reload. */
const INVALIDATING_EVENTS = ["session", "queued", "delivery", "compacted", "run_ended", "missed"];

/**
 * @param {AbortSignal} signal
 * @param {string} id
 * @param {(conversation: Conversation) => void} onChange
 * @param {(error: unknown) => void} onError
 */
export function syncConversation(signal, id, onChange, onError) {
  const historyPath = encodePath`/sessions/${id}/history`;
  /** @type {Conversation | undefined} */
  let current;
  /** @type {HostEvent[] | undefined} the events received while the history request is in flight */
  let bufferedEvents;

  const refresh = coalesceCalls(async () => {
    bufferedEvents = [];
    try {
      /** @type {Conversation} */
      const latest = await getJson(historyPath, signal);
      const overlapIndex = current?.rows.findIndex((row) => row.id === latest.rows[0]?.id) ?? -1;
      if (current && overlapIndex > 0) prependPage(latest, { ...current, rows: current.rows.slice(0, overlapIndex) });
      bufferedEvents.forEach((event) => applyEvent(latest, event));
      onChange((current = latest));
    } catch (error) {
      if (!signal.aborted) onError(error);
    }
    bufferedEvents = undefined;
  });

  subscribeToEvents(signal, (event) => {
    if (event.session_id && event.session_id !== id) return;
    bufferedEvents?.push(event);
    if (current && applyEvent(current, event)) onChange(current);
    if (INVALIDATING_EVENTS.includes(event.type)) refresh();
  });
  refresh();

  return async function loadEarlier() {
    const first = current?.rows[0].id;
    const earlier = await getJson(`${historyPath}?before=${first}`, signal);
    if (!current || current.rows[0].id !== first) return;
    prependPage(current, earlier);
    onChange(current);
  };
}

/**
 * @param {Conversation} conversation
 * @param {Conversation} earlier
 */
function prependPage(conversation, { rows, more, usage, deliveries: older }) {
  const { deliveries } = conversation;
  const earlierDeliveries = [...older.earlier, ...older.current].filter(
    ({ origin }) => origin.anchor < conversation.rows[0].id,
  );
  const allDeliveries = [...earlierDeliveries, ...deliveries.earlier, ...deliveries.current];
  // There may have been a compaction between the two reads.
  deliveries.earlier = allDeliveries.filter(({ origin }) => origin.anchor < deliveries.boundary);
  deliveries.current = allDeliveries.filter(({ origin }) => origin.anchor >= deliveries.boundary);
  conversation.usage.unshift(...usage.filter((run) => run.last_row < conversation.rows[0].id));
  Object.assign(conversation, { rows: [...rows, ...conversation.rows], more });
}

/**
 * Applies `event`, and returns true if it affects `conversation`. Idempotent for rows and approvals.
 * @param {Conversation} conversation
 * @param {HostEvent} event
 */
function applyEvent(conversation, event) {
  if (event.seq <= conversation.seq) return false;
  const { rows, run, approvals, unfinished } = conversation;
  const isNew = (/** @type {number} */ id) => id > (rows.at(-1)?.id ?? -1);
  switch (event.type) {
    case "run_started":
      conversation.run = { item: event.item, draft: null };
      return true;
    case "text":
      if (!run || !isNew(event.row)) return false;
      run.draft = { row: event.row, text: (run.draft?.row === event.row ? run.draft.text : "") + event.text };
      return true;
    case "text_discarded":
      if (run) run.draft = null;
      return true;
    case "row":
      if (isNew(event.row.id)) rows.push(event.row);
      if (run) run.draft = null;
      return true;
    case "approval_requested":
      conversation.approvals = [...approvals.filter(({ id }) => id !== event.approval.id), event.approval];
      return true;
    case "approval_settled":
      conversation.approvals = approvals.filter(({ id }) => id !== event.approval_id);
      return true;
    case "run_ended":
      Object.assign(conversation, { run: null, unfinished: unfinished.filter(({ id }) => id !== event.item) });
      return true;
    default:
      return false;
  }
}
