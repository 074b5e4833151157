/** @import { Channel, ChannelStatus, Configuration, Connector } from "../types.js" */
import { getJson, encodePath, sendJson } from "../api.js";
import { createEntry, h, createKeyedList } from "../dom.js";
import { refreshOnChange } from "../events.js";
import { formatBytes, formatError, formatTime } from "../format.js";
import {
  renderBadge,
  renderButton,
  renderEmptyState,
  renderPage,
  renderErrorAlert,
  renderTitleBar,
  showToast,
} from "../widgets.js";

/** @param {AbortSignal} signal */
export function renderChannelList(signal) {
  const errorAlert = renderErrorAlert();
  const cards = h("div", "cards");
  const updateCards = createKeyedList(cards);
  /** @type {Map<string, HTMLElement>} Health changes often, so it is updated without re-rendering its card. */
  const healthElements = new Map();
  const loadChannels = async () => {
    /** @type {Configuration} */
    const { channels } = await getJson("/channels", signal);
    const entries = channels.map((channel) => {
      const healthElement = healthElements.get(channel.name) ?? h("div", "cards");
      healthElements.set(channel.name, healthElement);
      healthElement.replaceChildren(...renderHealth(channel));
      return createEntry(`channel ${channel.name}`, { ...channel, status: getChannelState(channel) }, () =>
        renderChannelCard(channel, healthElement),
      );
    });
    const description = "A channel connects the agent to one bot on a chat platform, through a sandboxed connector.";
    updateCards(
      entries.length
        ? entries
        : [{ key: "none", render: () => renderEmptyState("channels", "No channels yet", description) }],
    );
    errorAlert.textContent = "";
  };
  refreshOnChange(signal, loadChannels, (error) => (errorAlert.textContent = formatError(error)));
  const reloadButton = renderButton("Reload", () =>
    sendJson("POST", "/reload").then(() => showToast("The config file was reloaded.")),
  );
  reloadButton.title = "Apply changes that were made in chanbox.toml";
  const addLink = h("a", { className: "button primary", href: "#/add-channel", ariaLabel: "Add a channel" }, "Add");
  return renderPage(renderTitleBar("Channels", reloadButton, addLink), errorAlert, cards);
}

/** @param {Channel} channel */
function getChannelState({ enabled, problem, status }) {
  return status?.state ?? (problem ? "broken" : enabled ? "stopped" : "disabled");
}

/**
 * @param {Channel} channel
 * @param {HTMLElement} health
 */
function renderChannelCard(channel, health) {
  const { name, connector } = channel;
  const editLink = h(
    "a",
    { className: "button", href: encodePath`#/channels/${name}`, ariaLabel: `Edit ${name}` },
    "Edit",
  );
  return h(
    "article",
    "card",
    h("header", {}, h("h2", {}, name), renderBadge(getChannelState(channel)), h("span", "grow"), editLink),
    connector && h("small", {}, `${connector.name} ${connector.version} · ${connector.description}`),
    health,
    connector && renderPermissions(connector, "Permissions granted"),
  );
}

/** @param {Channel} channel */
function formatAdmissions({ allow_from, allow_chats, status }) {
  if (allow_from.includes("*")) return "Everyone";
  const storedSenders = status?.admitted_senders ? [`${status.admitted_senders} paired or allowed`] : [];
  return [...allow_from, ...storedSenders, ...allow_chats.map((id) => `members of ${id}`)].join(", ") || "Nobody";
}

/** @param {Channel} channel */
function renderHealth(channel) {
  const { auto_reply, problem, status } = channel;
  const fields = [
    ["Admits", formatAdmissions(channel)],
    ["Replies", auto_reply ? "Automatic" : "Need approval"],
    ...(status?.webhook_url ? [["Webhook URL", status.webhook_url]] : []),
    ...(status ? formatStatusFields(status) : []),
  ];
  const lastError = status?.last_error_at && `Last error, ${formatTime(status.last_error_at)}: ${status.last_error}`;
  const notes = [problem, lastError, ...Object.values(status?.health.conditions ?? {})].filter(Boolean);
  return [
    h("dl", {}, ...fields.map(([term, value]) => h("div", {}, h("dt", {}, term), h("dd", {}, value)))),
    ...notes.map((note) => h("p", "error-note", note)),
  ];
}

/** @param {ChannelStatus} status */
function formatStatusFields({ last_progress, restarts, health }) {
  return [
    ["Last activity", last_progress ? formatTime(last_progress) : "Not yet"],
    ["Restarts", String(restarts)],
    ["Peak memory", formatBytes(health.memory_peak)],
  ];
}

/**
 * @param {Connector} connector
 * @param {string} label
 */
export function renderPermissions({ permissions, sha256 }, label) {
  const groups = [...new Set(permissions.map(({ group }) => group))].flatMap((group) => {
    const items = permissions
      .filter((permission) => permission.group === group)
      .map(({ name, summary, details, warnings }) =>
        h(
          "li",
          {},
          name && h("b", {}, `${name}: `),
          summary,
          h("small", {}, details.join("; ")),
          ...warnings.map((text) => h("small", "attention", text)),
        ),
      );
    return [h("h3", {}, group), h("ul", {}, ...items)];
  });
  const summary = h("summary", {}, `${label} (${permissions.length})`);
  return h("details", "permissions", summary, ...groups, h("small", {}, `SHA-256 ${sha256}`));
}
