/** @import { Item, Send, UndeliveredMessage } from "../types.js" */
import { getJson, encodePath, sendJson } from "../api.js";
import { h } from "../dom.js";
import { refreshAll } from "../events.js";
import { formatJsonText, formatTime } from "../format.js";
import {
  showConfirmDialog,
  renderBadge,
  renderButton,
  renderEmptyState,
  renderPage,
  renderTitleBar,
} from "../widgets.js";
import { renderPagedList, renderFilterTabs } from "./list.js";

const RETRYABLE_STATES = ["unanswered", "failed", "interrupted"];
const ERROR_STATES = [...RETRYABLE_STATES, "quarantined"];
const FILTERS = ["needs_attention", ...ERROR_STATES, "queued", "all"];

/**
 * @param {AbortSignal} signal
 * @param {string} requestedFilter
 */
export function renderInbox(signal, requestedFilter) {
  const filter = FILTERS.includes(requestedFilter) ? requestedFilter : FILTERS[0];
  const states = filter === FILTERS[0] ? ERROR_STATES : [filter];
  const fetchItems = async (/** @type {number} */ limit) => {
    const queries = states.map((state) => `/inbox?limit=${limit}${state === "all" ? "" : `&state=${state}`}`);
    /** @type {Item[][]} */
    const lists = await Promise.all(queries.map((query) => getJson(query, signal)));
    return lists
      .flat()
      .sort((a, b) => b.id - a.id)
      .slice(0, limit);
  };
  const description =
    "A message that is unanswered, fails, is interrupted or cannot be parsed stays here until you act on it.";
  const emptyState = renderEmptyState(
    "inbox",
    filter === FILTERS[0] ? "Nothing needs attention" : "No such messages",
    description,
  );
  return renderPage(
    renderTitleBar("Inbox"),
    renderFilterTabs("inbox", FILTERS, filter),
    renderPagedList(signal, fetchItems, renderItemCard, emptyState),
  );
}

/** @param {Item} item */
export function renderItemCard(item) {
  const { id, state, channel, session, received_at, due_at, attempts, note, undelivered = [], message, reject } = item;
  const metadata = [
    `#${id}`,
    channel,
    message?.sender_id,
    formatTime(received_at),
    attempts > 1 && `${attempts} attempts`,
  ];
  const href = encodePath`#/conversation/${session}`;
  const isRetryable = RETRYABLE_STATES.includes(state);
  const isResendable = isRetryable && undelivered.length > 0;
  const isScheduled = ["queued", "unanswered"].includes(state);
  const resendItem = () => sendJson("POST", `/inbox/${id}/resend`);
  const discardItem = () => sendJson("POST", `/inbox/${id}/discard`).then(refreshAll);
  return h(
    "article",
    "card item",
    h("header", {}, renderBadge(state), h("small", "grow", metadata.filter(Boolean).join(" · "))),
    message?.text && h("p", "plain excerpt", message.text),
    renderFilenames(message?.attachments ?? []),
    note && h("p", "error-note", note),
    ...undelivered.map(renderUndeliveredMessage),
    isScheduled &&
      due_at &&
      h("small", {}, `${isResendable ? "Resend" : "Next attempt"} scheduled for ${formatTime(due_at)}`),
    reject?.raw && h("details", {}, h("summary", {}, "Raw event"), h("pre", {}, formatJsonText(reject.raw))),
    h(
      "div",
      "actions",
      session && location.hash !== href && h("a", { className: "grow", href }, "Open the conversation"),
      [...ERROR_STATES, "queued"].includes(state) && renderButton("Discard", discardItem),
      isRetryable && renderButton("Retry", () => retryItem(id), isResendable ? "" : "primary"),
      isResendable && renderButton("Resend", resendItem, "primary"),
    ),
  );
}

/** @param {UndeliveredMessage} undelivered */
function renderUndeliveredMessage({ channel, message }) {
  return h(
    "div",
    "undelivered",
    h("small", {}, `Not delivered to ${message.destination} on ${channel}`),
    message.text && h("p", "plain excerpt", message.text),
    renderFilenames(message.files),
  );
}

/** @param {{ filename: string }[]} files */
function renderFilenames(files) {
  return files.length > 0 && h("small", {}, `Attached: ${files.map((file) => file.filename || "unnamed").join(", ")}`);
}

/** @param {number} id */
async function retryItem(id) {
  /** @type {Send[]} */
  const sends = await getJson(`/sends?item=${id}&limit=1000`);
  const deliveredCount = sends.filter(
    (send) => ["sent", "unknown"].includes(send.outcome) || send.message_ids.length,
  ).length;
  const warning = `${deliveredCount} of its earlier sends reached a chat, or may have. The agent may send them again.`;
  if (deliveredCount && !(await showConfirmDialog("Run this message again?", warning, "Retry", "primary"))) return;
  await sendJson("POST", `/inbox/${id}/retry`);
}
