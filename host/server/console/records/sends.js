/** @import { Send } from "../types.js" */
import { getJson } from "../api.js";
import { h } from "../dom.js";
import { formatTime } from "../format.js";
import { renderBadge, renderEmptyState, renderPage, renderTitleBar } from "../widgets.js";
import { renderPagedList, renderFilterTabs } from "./list.js";

const FILTERS = ["all", "unknown", "refused", "not_sent", "sent"];

/**
 * @param {AbortSignal} signal
 * @param {string} requestedFilter
 */
export function renderSends(signal, requestedFilter) {
  const filter = FILTERS.includes(requestedFilter) ? requestedFilter : "all";
  const query = filter === "all" ? "" : `&outcome=${filter}`;
  const description = "Each send and action is attempted at most once, and recorded here with its outcome.";
  const emptyState = renderEmptyState(
    "sends",
    filter === "all" ? "Nothing has been sent" : "No such sends",
    description,
  );
  const list = renderPagedList(
    signal,
    (limit) => getJson(`/sends?limit=${limit}${query}`, signal),
    renderSendCard,
    emptyState,
  );
  return renderPage(renderTitleBar("Sends"), renderFilterTabs("sends", FILTERS, filter), list);
}

/** @param {Send} send */
function renderSendCard({ item, channel, destination, action, text, started_at, outcome, error }) {
  const metadata = [
    channel,
    destination && `to ${destination}`,
    action,
    item && `for #${item}`,
    formatTime(started_at),
  ];
  return h(
    "article",
    "card item",
    h("header", {}, renderBadge(outcome), h("small", "grow", metadata.filter(Boolean).join(" · "))),
    text && h("p", "plain excerpt", text),
    error && h("p", "error-note", error),
    outcome === "unknown" && h("small", {}, "It may have arrived. Look in the chat before you send it again."),
  );
}
