/** @import { Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
import { h } from "./dom.js";
import { formatError, formatIdentifier } from "./format.js";
import { renderIcon } from "./icons.js";
import { openMenu } from "./menu.js";

const TOAST_DURATION_MS = 8000;

const STATES_BY_SEVERITY = {
  success: ["done", "sent", "listening", "ready"],
  warning: ["unanswered", "interrupted", "quarantined", "unknown", "retrying", "waiting"],
  failure: ["failed", "refused", "not_sent", "parked", "broken"],
};

/**
 * Renders a button that ignores clicks while `action` runs, and shows a toast if it fails. The second click of a
 * double click is also ignored, because another card's Allow or Discard button may have moved under the pointer.
 * @param {Child} label
 * @param {() => unknown} action
 */
export function renderButton(label, action, className = "") {
  const element = h("button", { type: "button", className }, label);
  element.onclick = async ({ detail: clickCount }) => {
    if (element.ariaBusy || clickCount > 1) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      showToast(formatError(error));
    }
    element.ariaBusy = null;
  };
  return element;
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {() => unknown} action
 */
export function renderIconButton(name, label, action) {
  return Object.assign(renderButton(renderIcon(name), action, "icon"), { title: label, ariaLabel: label });
}

/** @param {string} state */
export function renderBadge(state) {
  const variant = Object.entries(STATES_BY_SEVERITY).find(([, states]) => states.includes(state))?.[0] ?? "";
  return h("span", `badge ${variant}`, formatIdentifier(state));
}

/**
 * @param {IconName} name
 * @param {string} title
 * @param {string} description
 * @param {Child[]} actions
 */
export function renderEmptyState(name, title, description, ...actions) {
  return h(
    "div",
    "empty",
    renderIcon(name),
    h("h2", {}, title),
    h("p", {}, description),
    h("div", "actions", ...actions),
  );
}

/** Renders an ARIA alert that is hidden while its text is empty. */
export function renderErrorAlert() {
  return h("p", { className: "error", role: "alert" });
}

/**
 * @param {Child} title
 * @param {Child[]} actions
 */
export function renderTitleBar(title, ...actions) {
  const menu = renderIconButton("menu", "Menu", openMenu);
  menu.classList.add("menu");
  return h("header", "bar", menu, h("h1", {}, title), ...actions);
}

/**
 * @param {HTMLElement} bar
 * @param {Child[]} content
 */
export function renderPage(bar, ...content) {
  return h("div", "view", bar, h("div", "scroller", h("div", "column", ...content)));
}

/**
 * @param {string} message
 * @param {Child} [action]
 */
export function showToast(message, action) {
  document.querySelector(".toast")?.remove();
  const element = h("div", { className: "toast", role: "alert" }, h("span", {}, message), action);
  document.body.append(element);
  setTimeout(() => element.remove(), TOAST_DURATION_MS);
}

/**
 * Resolves when the dialog closes, to its return value.
 * @param {HTMLDialogElement} dialog
 * @returns {Promise<string>}
 */
export function showModal(dialog) {
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

/**
 * Resolves to true if the operator confirms. Cancel has the initial focus, unless `detail` contains an input.
 * @param {string} question
 * @param {Child} detail
 * @param {string} confirmLabel
 */
export async function showConfirmDialog(question, detail, confirmLabel, variant = "danger") {
  const dialog = h("dialog", { ariaLabel: question });
  const cancel = renderButton("Cancel", () => dialog.close());
  const buttons = h("div", "actions", cancel, h("button", { className: variant, value: "yes" }, confirmLabel));
  dialog.append(h("form", { method: "dialog" }, h("h2", {}, question), h("p", {}, detail), buttons));
  return (await showModal(dialog)) === "yes";
}
