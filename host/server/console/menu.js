// On a narrow screen the sidebar is a drawer, which traps keyboard focus while it is open.

const OPEN_CLASS = "menu-open";

export function openMenu() {
  document.body.classList.add(OPEN_CLASS);
  document.querySelector("main")?.toggleAttribute("inert", true);
  focusElement("nav .start");
}

export function closeMenu() {
  if (!document.body.classList.contains(OPEN_CLASS)) return;
  document.body.classList.remove(OPEN_CLASS);
  document.querySelector("main")?.removeAttribute("inert");
  focusElement(".menu");
}

/** @param {string} selector */
function focusElement(selector) {
  /** @type {HTMLElement | null} */ (document.querySelector(selector))?.focus();
}
