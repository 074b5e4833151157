// The entry point: authenticates, and routes the URL fragment to a view.

import { renderChannelForm } from "./channels/form.js";
import { renderChannelList } from "./channels/list.js";
import { renderHome, renderTrash } from "./chat/sessions.js";
import { renderConversation } from "./chat/view.js";
import { h } from "./dom.js";
import { connectEventStream } from "./events.js";
import { closeMenu } from "./menu.js";
import { renderInbox } from "./records/inbox.js";
import { renderSends } from "./records/sends.js";
import { renderSidebar } from "./sidebar.js";
import { renderSignIn } from "./signin.js";
import { initializeToken, getToken } from "./token.js";

/**
 * Each view is torn down when its signal aborts.
 * @type {Map<string, (signal: AbortSignal, argument: string) => HTMLElement>}
 */
const VIEWS = new Map([
  ["conversation", renderConversation],
  ["channels", (signal, name) => (name ? renderChannelForm(signal, name) : renderChannelList(signal))],
  ["add-channel", renderChannelForm],
  ["inbox", renderInbox],
  ["sends", renderSends],
  ["trash", renderTrash],
]);

/** @param {AbortSignal} signal */
function startApp(signal) {
  const main = h("main", { tabIndex: -1 });
  const offlineBanner = h("div", { className: "offline", role: "status" });
  let viewController = new AbortController();
  const renderRoute = () => {
    viewController.abort();
    viewController = new AbortController();
    const [, name, argument = ""] = location.hash.split("/");
    main.replaceChildren((VIEWS.get(name) ?? renderHome)(AbortSignal.any([signal, viewController.signal]), argument));
    closeMenu();
    main.focus();
  };
  const nav = renderSidebar(signal);
  nav.onclick = ({ target }) => void (target instanceof Element && target.closest("a") && closeMenu());
  document.body.replaceChildren(nav, h("div", { className: "backdrop", onclick: closeMenu }), main, offlineBanner);
  addEventListener("hashchange", renderRoute, { signal });
  addEventListener("keydown", ({ key }) => key === "Escape" && closeMenu(), { signal });
  // A wide viewport has no drawer, so the page must not stay inert after a resize.
  matchMedia("(max-width: 760px)").addEventListener("change", closeMenu, { signal });
  connectEventStream(
    signal,
    (isConnected) => (offlineBanner.textContent = isConnected ? "" : "The host is unreachable. Reconnecting…"),
  );
  renderRoute();
}

initializeToken();
if (getToken()) {
  const appController = new AbortController();
  addEventListener("tokeninvalidated", () => {
    appController.abort();
    document.body.replaceChildren(renderSignIn("The host refused that token."));
  });
  startApp(appController.signal);
} else {
  document.body.replaceChildren(renderSignIn(""));
}
