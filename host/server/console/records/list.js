import { createEntry, h, createKeyedList } from "../dom.js";
import { refreshOnChange } from "../events.js";
import { formatError, formatIdentifier } from "../format.js";
import { renderButton, renderErrorAlert } from "../widgets.js";

const PAGE_SIZE = 50;
/** The maximum page size of the API. */
const MAX_LIMIT = 1000;

/**
 * Renders a list of cards that refreshes itself and loads more records on request.
 * @template {{ id: string | number }} T
 * @param {AbortSignal} signal
 * @param {(limit: number) => Promise<T[]>} fetchRecords
 * @param {(record: T) => Element} renderCard
 * @param {Element} emptyState displayed if there are no records
 */
export function renderPagedList(signal, fetchRecords, renderCard, emptyState) {
  const errorAlert = renderErrorAlert();
  const cards = h("div", "cards");
  const updateCards = createKeyedList(cards);
  let limit = PAGE_SIZE;
  const loadMore = () => {
    limit += PAGE_SIZE;
    refresh();
  };
  const loadRecords = async () => {
    const records = await fetchRecords(limit);
    const entries = records.map((record) => createEntry(`record ${record.id}`, record, renderCard));
    if (records.length >= MAX_LIMIT)
      entries.push({ key: "end", render: () => h("small", {}, `These are the newest ${MAX_LIMIT}.`) });
    else if (records.length >= limit)
      entries.push({ key: "more", render: () => renderButton("Show more", loadMore, "more") });
    updateCards(entries.length ? entries : [{ key: "empty", render: () => emptyState }]);
    errorAlert.textContent = "";
  };
  const refresh = refreshOnChange(signal, loadRecords, (error) => (errorAlert.textContent = formatError(error)));
  return h("div", "cards", errorAlert, cards);
}

/**
 * Renders a link for each filter. The first filter is the default, so its link has no suffix.
 * @param {string} page
 * @param {string[]} filters
 * @param {string} activeFilter
 */
export function renderFilterTabs(page, filters, activeFilter) {
  const links = filters.map((filter, index) => {
    const href = index ? `#/${page}/${filter}` : `#/${page}`;
    return h("a", { href, ariaCurrent: filter === activeFilter ? "page" : null }, formatIdentifier(filter));
  });
  return h("div", "tabs", ...links);
}
