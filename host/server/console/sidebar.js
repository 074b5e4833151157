/** @import { Approval, Session, Status } from "./types.js" */
import { getJson, encodePath } from "./api.js";
import { startConversation, getSessionTitle } from "./chat/sessions.js";
import { createEntry, h, createKeyedList } from "./dom.js";
import { refreshOnChange } from "./events.js";
import { formatIdentifier, formatTime } from "./format.js";
import { renderIcon } from "./icons.js";
import { signOut } from "./token.js";
import { renderButton, renderIconButton } from "./widgets.js";

const PAGE_SIZE = 50;
const MAX_SESSIONS = 1000;

/** @param {AbortSignal} signal */
export function renderSidebar(signal) {
  const list = h("div", "sessions");
  const pages = h("div", "pages");
  const problems = h("div", { className: "problems", role: "alert" });
  const updateSessions = createKeyedList(list);
  const updateProblems = createKeyedList(problems);
  const updatePages = createKeyedList(pages);
  const startButton = renderButton(renderIcon("plus"), startConversation, "start");
  startButton.append("New conversation");
  const brand = h("div", "brand", h("img", { src: "icon.svg", alt: "" }), h("span", {}, "chanbox"));
  brand.append(renderIconButton("signOut", "Sign out", signOut));
  const nav = h("nav", {}, brand, startButton, list, problems, pages);

  const markCurrentLink = () => {
    for (const link of nav.querySelectorAll("a")) {
      link.ariaCurrent = `${location.hash}/`.startsWith(`${link.hash}/`) ? "page" : null;
    }
  };
  let limit = PAGE_SIZE;
  const loadSidebar = async () => {
    /** @type {[Session[], Approval[], Status]} */
    const [sessions, approvals, status] = await Promise.all([
      getJson(`/sessions?limit=${limit}`, signal),
      getJson("/approvals", signal),
      getJson("/status", signal),
    ]);
    const pendingSessionIds = new Set(approvals.map((approval) => approval.session_id));
    // A session with a pending approval is listed regardless of its age.
    const unlistedIds = [...pendingSessionIds].filter((id) => !sessions.some((session) => session.id === id));
    /** @type {Session[]} */
    const older = await Promise.all(unlistedIds.map((id) => getJson(encodePath`/sessions/${id}`, signal)));
    const links = [...sessions, ...older].map((session) =>
      createEntry(session.id, { ...session, needsApproval: pendingSessionIds.has(session.id) }, renderSessionLink),
    );
    if (sessions.length === limit && limit < MAX_SESSIONS)
      links.push({ key: "more", render: () => renderButton("Show more", loadMore) });
    updateSessions(links.length ? links : [{ key: "none", render: () => h("small", {}, "No conversations yet") }]);
    updateProblems(Object.entries(status.problems).map((problem) => createEntry(problem[0], problem, renderProblem)));
    updatePages(buildPageEntries(status));
    document.title = approvals.length ? `(${approvals.length}) chanbox` : "chanbox";
    markCurrentLink();
  };
  // Errors are ignored, because the offline banner reports them. Polling continues in a hidden tab, because its title
  // is the only indicator of a pending approval.
  const refresh = refreshOnChange(signal, loadSidebar, () => {}, { whileHidden: true });
  const loadMore = () => {
    limit += PAGE_SIZE;
    refresh();
  };
  addEventListener("hashchange", markCurrentLink, { signal });
  return nav;
}

/** @param {Session & { needsApproval: boolean }} session */
function renderSessionLink(session) {
  const activity = session.running || session.queued ? "Working…" : formatTime(session.active_at);
  const source = session.kind === "shared" ? "Shared" : session.owner?.channel;
  return h(
    "a",
    { href: encodePath`#/conversation/${session.id}` },
    h("span", "title", getSessionTitle(session)),
    session.needsApproval
      ? h("small", "attention", "Needs your approval")
      : h("small", {}, source && `${source} · `, activity),
  );
}

/** @param {[string, string]} problem the failing component, and the cause */
function renderProblem([component, cause]) {
  return h("p", "error-note", h("b", {}, `${formatIdentifier(component)} problem: `), cause);
}

/** @param {Status} status */
function buildPageEntries({ channels, counts, unknown_sends }) {
  const pages = /** @type {const} */ ([
    ["channels", "Channels", channels.filter(({ state }) => ["retrying", "parked"].includes(state)).length],
    ["inbox", "Inbox", counts.unanswered + counts.failed + counts.interrupted + counts.quarantined],
    ["sends", "Sends", unknown_sends],
    ["trash", "Trash", 0],
  ]);
  return pages.map(([name, label, count]) =>
    createEntry(name, count, () => {
      const countBadge = count > 0 && h("span", { className: "badge warning", title: "Need attention" }, String(count));
      return h("a", { href: `#/${name}` }, renderIcon(name), h("span", {}, label), countBadge);
    }),
  );
}
