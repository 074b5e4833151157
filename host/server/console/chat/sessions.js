// Creates, trashes, restores and deletes conversations.

/** @import { Session } from "../types.js" */
import { getJson, encodePath, sendJson } from "../api.js";
import { h } from "../dom.js";
import { formatTime } from "../format.js";
import { renderPagedList } from "../records/list.js";
import {
  showConfirmDialog,
  renderButton,
  renderEmptyState,
  renderPage,
  renderTitleBar,
  showToast,
} from "../widgets.js";

/** @param {Session} session */
export function getSessionTitle(session) {
  return session.title || (session.kind === "shared" ? session.id : "Untitled");
}

/**
 * Describes the chats whose input `session` holds. Returns an empty string for the operator's own.
 * @param {Session} session
 */
export function describeSessionOwner({ kind, owner }) {
  if (owner) return `Belongs to chat ${owner.conversation_id} on ${owner.channel}`;
  return kind === "shared" ? "Shared by several chats, which can learn what you write here" : "";
}

/** @param {string} id */
function openConversation(id) {
  location.hash = encodePath`#/conversation/${id}`;
}

/** Opens the latest conversation if it is unused, and otherwise creates one. */
export async function startConversation() {
  /** @type {Session[]} */
  const [latest] = await getJson("/sessions?limit=1");
  const isUnused = latest?.kind === "operator" && !latest.title && latest.active_at === latest.created_at;
  openConversation(isUnused ? latest.id : (await sendJson("POST", "/sessions", {})).id);
}

/** @param {string} id */
export async function moveToTrash(id) {
  await sendJson("POST", encodePath`/sessions/${id}/trash`);
  location.hash = "#/";
  showToast("Moved to the trash.", renderRestoreButton(id, "Undo"));
}

/** @param {string} id */
export function renderRestoreButton(id, label = "Restore") {
  return renderButton(label, () =>
    sendJson("POST", encodePath`/sessions/${id}/restore`).then(() => openConversation(id)),
  );
}

export function renderHome() {
  const description = "Talk to your agent here, or connect a chat platform. Each chat gets a conversation of its own.";
  const startButton = renderButton("Start a conversation", startConversation, "primary");
  const addLink = h("a", { className: "button", href: "#/add-channel" }, "Add a channel");
  return renderPage(
    renderTitleBar("Console"),
    renderEmptyState("chat", "Welcome to chanbox", description, startButton, addLink),
  );
}

/** @param {AbortSignal} signal */
export function renderTrash(signal) {
  const emptyState = renderEmptyState(
    "trash",
    "The trash is empty",
    "Conversations stay here until you restore or delete them.",
  );
  return renderPage(
    renderTitleBar("Trash"),
    renderPagedList(
      signal,
      (limit) => getJson(`/sessions?trashed=true&limit=${limit}`, signal),
      renderTrashedSession,
      emptyState,
    ),
  );
}

/** @param {Session} session */
function renderTrashedSession(session) {
  const deleteSession = async () => {
    const detail = `“${getSessionTitle(session)}” and all its messages and files will be deleted permanently.`;
    if (await showConfirmDialog("Delete permanently?", detail, "Delete"))
      await sendJson("DELETE", encodePath`/sessions/${session.id}`);
  };
  const summary = h(
    "div",
    "grow",
    h("h2", {}, getSessionTitle(session)),
    h("small", {}, `Last active ${formatTime(session.active_at)}`),
  );
  return h(
    "article",
    "card",
    h("header", {}, summary, renderRestoreButton(session.id), renderButton("Delete", deleteSession)),
  );
}
