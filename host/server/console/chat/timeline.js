// Merges a conversation's rows, deliveries, approvals and unfinished items into display order.

/** @import { Entry } from "../dom.js" */
/** @import { AssistantRow, Conversation, Delivery, Item, Row, ToolRow } from "../types.js" */
import { createEntry, h } from "../dom.js";
import { renderMarkdown } from "../markdown.js";
import { renderItemCard } from "../records/inbox.js";
import {
  renderApprovalCard,
  renderDeliveryCard,
  parseHeader,
  renderUsage,
  renderWarning,
  renderToolCard,
  renderUserMessage,
} from "./cards.js";

/**
 * @param {Conversation} conversation
 * @returns {Entry[]}
 */
export function buildTimelineEntries(conversation) {
  const { rows, deliveries, summary, run, approvals, unfinished } = conversation;
  const pendingItems = unfinished.filter(({ id }) => id !== run?.item);
  // A failed item keeps its chronological position. At the end, it would push every later reply out of view.
  const rowIndexes = pendingItems.map((item) =>
    item.state === "queued" ? -1 : rows.findIndex((row) => isSentAfter(row, item)),
  );
  const getItemEntries = (/** @type {number} */ rowIndex) =>
    pendingItems
      .filter((_, index) => rowIndexes[index] === rowIndex)
      .map((item) => createEntry(`item ${item.id}`, item, renderItemCard));
  const usageByRow = Map.groupBy(conversation.usage, (usage) => usage.last_row);
  const getUsageEntries = (/** @type {number} */ rowId) => {
    const runs = usageByRow.get(rowId);
    return runs ? [createEntry(`usage ${rowId}`, runs, renderUsage)] : [];
  };
  const entriesByRow = rows.map((row, index) => [
    ...getItemEntries(index),
    ...buildRowEntries(conversation, index),
    ...getUsageEntries(row.id),
  ]);
  const compactedRowCount = rows.filter((row) => row.id < deliveries.boundary).length;
  const entries = [...getUsageEntries(0), ...entriesByRow.slice(0, compactedRowCount).flat()];
  if (deliveries.earlier.length) {
    entries.push({ key: "earlier", render: () => h("h2", "divider", "Deliveries from earlier context") });
    entries.push(...deliveries.earlier.map(createDeliveryEntry));
  }
  if (summary !== null) entries.push(createEntry("summary", summary, renderCompaction));
  entries.push(...entriesByRow.slice(compactedRowCount).flat());
  if (run?.draft) entries.push(createReplyEntry(run.draft.row, run.draft.text));
  entries.push(
    ...approvals.map((approval) => ({ key: `approval ${approval.id}`, render: () => renderApprovalCard(approval) })),
  );
  if (run && !run.draft && !approvals.length)
    entries.push({ key: "working", render: () => h("p", "working", "Working…") });
  entries.push(...getItemEntries(-1));
  return entries;
}

/**
 * Returns true if `row` is user input that was sent after `item` was received.
 * @param {Row} row
 * @param {Item} item
 */
function isSentAfter(row, item) {
  return row.role === "user" && Date.parse(parseHeader(row).sentAt) > Date.parse(item.received_at);
}

/**
 * @param {Conversation} conversation
 * @param {number} index
 * @returns {Entry[]}
 */
function buildRowEntries({ session, rows, deliveries, uploads, approvals, run }, index) {
  const row = rows[index];
  if (row.role === "tool") return [];
  if (row.role === "user") {
    // A row id is reused if its run is rolled back, and a row's uploads may be loaded after the row.
    const rowUploads = uploads.filter((upload) => row.header.includes(` · message ${upload.message_id} · `));
    return [
      {
        key: `row ${row.id}`,
        version: row.header + rowUploads.length,
        render: () => renderUserMessage(session.id, row, rowUploads),
      },
    ];
  }
  const results = matchToolResults(row, rows.slice(index + 1, index + 1 + row.calls.length));
  const calls = row.calls.flatMap((call, position) => {
    const result = results[position];
    const pendingState = approvals.some(({ call_id }) => call_id === call.id) ? "waiting" : run ? "running" : "stopped";
    const state = result ? (result.failed ? "failed" : "done") : pendingState;
    const callDeliveries = deliveries.current.filter(
      ({ origin }) => origin.anchor === row.id && origin.position === position,
    );
    const card = {
      key: `call ${row.id} ${position}`,
      version: call.id + state,
      render: () => renderToolCard(call, state, result),
    };
    return [card, ...callDeliveries.map(createDeliveryEntry)];
  });
  const warnings = (row.warnings ?? []).map((text, index) =>
    createEntry(`warning ${row.id} ${index}`, text, renderWarning),
  );
  return [...(row.text.trim() ? [createReplyEntry(row.id, row.text)] : []), ...warnings, ...calls];
}

/**
 * Returns the result of each call. Each result is matched once, because some models reuse an id for several calls.
 * @param {AssistantRow} row
 * @param {Row[]} following
 * @returns {(ToolRow | undefined)[]}
 */
function matchToolResults(row, following) {
  const unmatched = following.filter((next) => next.role === "tool");
  return row.calls.map((call) => {
    const index = unmatched.findIndex((result) => result.call_id === call.id);
    return index < 0 ? undefined : unmatched.splice(index, 1)[0];
  });
}

/**
 * @param {number} id
 * @param {string} text
 * @returns {Entry}
 */
function createReplyEntry(id, text) {
  return { key: `row ${id}`, version: text, render: () => h("article", "reply", renderMarkdown(text)) };
}

/** @param {Delivery} delivery */
function createDeliveryEntry(delivery) {
  return { key: `delivery ${delivery.id}`, render: () => renderDeliveryCard(delivery) };
}

/** @param {string} summary */
function renderCompaction(summary) {
  const label = h(
    "summary",
    "divider",
    h("span", {}, "The agent has only ", h("u", {}, "a summary"), " of what is above"),
  );
  return h("details", "compaction", label, renderMarkdown(summary));
}
