/** @import { Conversation } from "../types.js" */
import { ApiError, encodePath, sendJson } from "../api.js";
import { setChildren, h, createKeyedList } from "../dom.js";
import { formatError } from "../format.js";
import {
  showConfirmDialog,
  renderButton,
  renderEmptyState,
  renderIconButton,
  renderPage,
  renderErrorAlert,
  renderTitleBar,
} from "../widgets.js";
import { createComposer } from "./composer.js";
import { syncConversation } from "./sync.js";
import { describeSessionOwner, moveToTrash, renderRestoreButton, getSessionTitle } from "./sessions.js";
import { buildTimelineEntries } from "./timeline.js";

/** Auto-scroll is enabled while the scroll position is within this distance of the end. */
const AUTO_SCROLL_THRESHOLD_PX = 80;

/**
 * @param {AbortSignal} signal
 * @param {string} id
 */
export function renderConversation(signal, id) {
  const title = h("span", "title");
  const owner = h("small", "title");
  const errorAlert = renderErrorAlert();
  const bar = renderTitleBar(
    h("span", "stack", title, owner),
    renderIconButton("rename", "Rename", () => renameSession(id, title.textContent ?? "")),
    renderIconButton("compact", "Compact the context", () => sendJson("POST", encodePath`/sessions/${id}/compact`)),
    renderIconButton("trash", "Move to the trash", () => moveToTrash(id)),
  );
  const log = h("div", { className: "column timeline", role: "log", ariaLabel: "Conversation" });
  const scroller = h("div", "scroller", log);
  const scrollToEnd = enableAutoScroll(signal, scroller, log);
  const { form, text, stop } = createComposer(signal, id, scrollToEnd);
  const content = h("div", "view", bar, scroller, h("div", "column composer-area", errorAlert, form));
  const root = h("div", "view");
  const updateLog = createKeyedList(log);

  const updateView = (/** @type {Conversation} */ conversation) => {
    const { session, more, run } = conversation;
    const entries = buildTimelineEntries(conversation);
    if (more)
      entries.unshift({ key: "more", render: () => renderButton("Show earlier messages", showEarlier, "more") });
    const description = "Replies, tool calls and anything that needs your approval appear here.";
    updateLog(
      entries.length
        ? entries
        : [{ key: "empty", render: () => renderEmptyState("chat", "What should the agent do?", description) }],
    );
    title.textContent = getSessionTitle(session);
    owner.textContent = describeSessionOwner(session);
    text.placeholder = session.kind === "operator" ? "Message the agent" : "Instruct the agent";
    // A screen reader should announce a reply once, when it is complete.
    log.ariaBusy = run?.draft ? "true" : null;
    stop.hidden = !run;
    errorAlert.textContent = "";
    if (content.parentNode) return;
    setChildren(root, content);
    if (matchMedia("(pointer: fine)").matches) text.focus();
  };

  let frameId = 0;
  const onChange = (/** @type {Conversation} */ conversation) => {
    cancelAnimationFrame(frameId);
    frameId = requestAnimationFrame(() => updateView(conversation));
  };
  const onError = (/** @type {unknown} */ error) => {
    const status = error instanceof ApiError ? error.status : 0;
    if (content.parentNode && ![404, 409].includes(status))
      return void (errorAlert.textContent = status ? formatError(error) : "");
    cancelAnimationFrame(frameId);
    const restoreButton = status === 409 && renderRestoreButton(id);
    setChildren(
      root,
      renderPage(
        renderTitleBar("Conversation"),
        renderEmptyState("chat", "This conversation cannot be shown", formatError(error), restoreButton),
      ),
    );
  };
  const loadEarlier = syncConversation(signal, id, onChange, onError);
  const showEarlier = async () => {
    const first = log.children[1];
    await loadEarlier();
    requestAnimationFrame(() => first.scrollIntoView({ block: "center" }));
  };
  return root;
}

/**
 * Keeps the end of the log in view until the user scrolls up. Returns a function that scrolls to the end.
 * @param {AbortSignal} signal
 * @param {HTMLElement} scroller
 * @param {HTMLElement} log
 */
function enableAutoScroll(signal, scroller, log) {
  let isAutoScrolling = true;
  let lastScrollTop = 0;
  const scrollToEnd = () => {
    isAutoScrolling = true;
    scroller.scrollTop = scroller.scrollHeight;
  };
  scroller.onscroll = () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    isAutoScrolling =
      scrollHeight - scrollTop - clientHeight < AUTO_SCROLL_THRESHOLD_PX ||
      (isAutoScrolling && scrollTop >= lastScrollTop);
    lastScrollTop = scrollTop;
  };
  const observer = new ResizeObserver(() => isAutoScrolling && scrollToEnd());
  [log, scroller].forEach((element) => observer.observe(element));
  signal.addEventListener("abort", () => observer.disconnect());
  return scrollToEnd;
}

/**
 * @param {string} id
 * @param {string} value
 */
async function renameSession(id, value) {
  const titleInput = h("input", { value, maxLength: 100, ariaLabel: "Title" });
  if (await showConfirmDialog("Rename the conversation", titleInput, "Rename", "primary")) {
    await sendJson("PATCH", encodePath`/sessions/${id}`, { title: titleInput.value });
  }
}
