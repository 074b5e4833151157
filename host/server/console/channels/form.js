/** @import { Channel, Configuration } from "../types.js" */
/** @import { Field } from "./fields.js" */
import { ApiError, getJson, encodePath, sendJson } from "../api.js";
import { setChildren, h } from "../dom.js";
import { formatError } from "../format.js";
import {
  showConfirmDialog,
  renderButton,
  renderEmptyState,
  renderPage,
  renderErrorAlert,
  renderTitleBar,
} from "../widgets.js";
import { createConfigFields, renderField } from "./fields.js";
import { renderPermissions } from "./list.js";

const TOGGLES = /** @type {const} */ ([
  ["enabled", "Enabled", "A disabled channel keeps its settings and conversations."],
  ["auto_reply", "Reply without approval", "The agent may answer in the chat that wrote to it."],
  ["chat_approvals", "Approve from the chat", "People in a chat may allow its tool calls."],
  ["notices", "Show progress in the chat", "This reveals which tools the agent uses."],
  [
    "failure_notices",
    "Report failures in the chat",
    "One short notice, with no error text, if a message is not answered.",
  ],
]);
const DEFAULT_ENABLED_TOGGLES = ["enabled", "failure_notices"];

/**
 * @param {AbortSignal} signal
 * @param {string} name empty for a new channel
 */
export function renderChannelForm(signal, name) {
  const content = h("div");
  const loadConfiguration = async () => {
    /** @type {Configuration} */
    const configuration = await getJson("/channels", signal);
    const channel = configuration.channels.find((candidate) => candidate.name === name);
    if (name && !channel) throw new Error("the config has no channel of that name");
    setChildren(content, renderForm(configuration, channel));
  };
  loadConfiguration().catch((error) =>
    setChildren(content, renderEmptyState("channels", "This channel cannot be shown", formatError(error))),
  );
  return renderPage(renderTitleBar(name ? `Edit ${name}` : "Add a channel"), content);
}

/**
 * @param {Configuration} configuration
 * @param {Channel} [channel]
 */
function renderForm(configuration, channel) {
  const { connectors } = configuration;
  const connectorSelect = h("select", {}, ...connectors.map(({ source }) => new Option(source)));
  const name = h("input", { required: true, value: channel?.name ?? "" });
  const sendersInput = h("textarea", { rows: 2, value: channel?.allow_from.join("\n") ?? "" });
  const toggles = TOGGLES.map(([key, label, hint]) => {
    const checkbox = h("input", { type: "checkbox", checked: channel?.[key] ?? DEFAULT_ENABLED_TOGGLES.includes(key) });
    return { key, checkbox, element: renderField(label, checkbox, hint) };
  });
  const description = h("small");
  const settings = h("div", "cards");
  const errorAlert = renderErrorAlert();
  const saveButton = h("button", "primary", "Save");

  /** @type {Field[]} */
  let fields = [];
  const showConnector = () => {
    const connector = channel ? channel.connector : connectors[connectorSelect.selectedIndex];
    if (!connector)
      return setChildren(settings, h("p", "error-note", channel?.problem ?? "This build has no bundled connectors."));
    fields = createConfigFields(connector.config_schema, channel);
    const permissionList = renderPermissions(
      connector,
      channel ? "Permissions granted" : "Permissions that saving grants",
    );
    description.textContent = connector.description;
    setChildren(settings, ...fields.map(({ element }) => element), permissionList);
    if (!channel && (!name.value || connectors.some((candidate) => candidate.name === name.value)))
      name.value = connector.name;
  };
  connectorSelect.onchange = showConnector;
  showConnector();

  const saveChannel = async () => {
    if (!channel && configuration.channels.some((candidate) => candidate.name === name.value)) {
      throw new Error(`there is already a channel named ${name.value}`);
    }
    const values = { config: { ...channel?.config }, secrets: {} };
    fields.forEach(({ writeTo }) => writeTo(values));
    await applyChange("PUT", encodePath`/channels/${name.value}`, {
      revision: configuration.revision,
      connector: channel ? undefined : connectorSelect.value,
      allow_from: parseSenderIds(sendersInput.value, channel?.allow_from ?? []),
      ...Object.fromEntries(toggles.map(({ key, checkbox }) => [key, checkbox.checked])),
      ...(fields.length > 0 && values),
    });
  };
  const removeChannel = async () => {
    if (
      await showConfirmDialog(
        `Remove ${name.value}?`,
        "Its settings are deleted. Its conversations are kept.",
        "Remove",
      )
    ) {
      await applyChange("DELETE", encodePath`/channels/${name.value}?revision=${configuration.revision}`);
    }
  };
  /** @type {typeof sendJson} */
  const applyChange = async (method, target, body) => {
    try {
      await sendJson(method, target, body);
      location.hash = "#/channels";
    } catch (cause) {
      if (!(cause instanceof ApiError && cause.status === 409)) throw cause;
      configuration = await getJson("/channels");
      throw new Error("the config was changed elsewhere; repeat this action to overwrite that change", { cause });
    }
  };

  const identityFields = [
    renderField("Connector", connectorSelect, "To use a connector file, run chanbox add and then reload the config."),
    renderField("Name", name),
  ];
  const sendersField = renderField(
    "Allowed senders",
    sendersInput,
    "One id on each line, or * for everyone. Empty admits nobody.",
  );
  const cancelLink = h("a", { className: "button", href: "#/channels" }, "Cancel");
  const element = h(
    "form",
    "cards",
    h(
      "section",
      "card",
      h("div", "stack", h("h2", {}, "Connection"), description),
      ...(channel ? [] : identityFields),
      settings,
    ),
    h("section", "card", h("h2", {}, "Behaviour"), sendersField, ...toggles.map(({ element }) => element)),
    errorAlert,
    h("div", "actions", channel && renderButton("Remove", removeChannel), h("span", "grow"), cancelLink, saveButton),
  );
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (saveButton.ariaBusy) return;
    errorAlert.textContent = "";
    saveButton.ariaBusy = "true";
    await saveChannel().catch((error) => (errorAlert.textContent = formatError(error)));
    saveButton.ariaBusy = null;
  };
  return element;
}

/**
 * Splits `text` into ids at line breaks, commas and spaces. A line that equals one of `savedIds` is not split.
 * @param {string} text
 * @param {string[]} savedIds
 */
function parseSenderIds(text, savedIds) {
  return text.split("\n").flatMap((line) => (savedIds.includes(line) ? line : line.split(/[\s,]+/).filter(Boolean)));
}
