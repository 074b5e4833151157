/** @import { Approval, Delivery, FileInfo, RunUsage, ToolCall, ToolRow, Upload, UserRow } from "../types.js" */
import { encodePath, sendJson } from "../api.js";
import { h } from "../dom.js";
import { formatBytes, formatJson, formatJsonText, formatTime } from "../format.js";
import { renderIcon } from "../icons.js";
import { renderMarkdown } from "../markdown.js";
import { MediaFile } from "../media/file.js";
import { renderBadge, renderButton } from "../widgets.js";

/**
 * Splits the header into its timestamp and the remainder. The host formats it so that no field can spoof another.
 * @param {UserRow} row
 */
export function parseHeader({ header }) {
  const [, sentAt = "", line] = /^(?:\[(\S+)\] )?(.*)$/s.exec(header) ?? [];
  return { sentAt, line };
}

/**
 * @param {string} sessionId
 * @param {UserRow} row
 * @param {Upload[]} uploads the uploads that were sent with this message
 */
export function renderUserMessage(sessionId, row, uploads) {
  const { sentAt, line } = parseHeader(row);
  const fields = line.split(" · ").slice(0, -1);
  const isFromOperator = line.startsWith("builtin.");
  const sender = isFromOperator ? ["You"] : fields.filter((field) => !/^(chat|message|reply|thread) /.test(field));
  const files = row.files.map((file, index) => {
    const upload = isFromOperator && file.media_type.startsWith("image/") && uploads[index];
    return upload
      ? new MediaFile(upload, encodePath`/sessions/${sessionId}/uploads/${upload.id}/preview`)
      : renderFileChip(file);
  });
  return h(
    "article",
    isFromOperator ? "message own" : "message",
    h("small", { title: row.header }, [...sender, ...(sentAt ? [formatTime(sentAt)] : [])].join(" · ")),
    row.text && h("p", "bubble", row.text),
    files.length > 0 && h("div", "files", ...files),
  );
}

/** @param {FileInfo} file */
export function renderFileChip(
  { filename, media_type, size },
  thumbnail = /** @type {Element} */ (renderIcon("file")),
) {
  const details = h(
    "div",
    {},
    h("span", "title", filename || "Unnamed"),
    h("small", {}, `${media_type} · ${formatBytes(size)}`),
  );
  return h("div", "chip", thumbnail, details);
}

/**
 * @param {ToolCall} call
 * @param {string} state
 * @param {ToolRow} [result]
 */
export function renderToolCard(call, state, result) {
  return h(
    "details",
    "tool",
    h("summary", {}, renderIcon("tool"), h("code", "title", call.name), renderBadge(state)),
    h("small", {}, "Arguments"),
    h("pre", {}, formatJsonText(call.arguments)),
    result && h("small", {}, "Result"),
    result && h("pre", {}, formatJsonText(result.content)),
  );
}

/** @param {Delivery} delivery */
export function renderDeliveryCard({ id, channel, origin, created_at, format, text, assets }) {
  const assetsPath = encodePath`/sessions/${origin.session_id}/deliveries/${id}/assets`;
  const files = assets.map((asset) => new MediaFile(asset, assetsPath + encodePath`/${asset.id}`));
  return h(
    "article",
    "card delivery",
    h("small", {}, `Delivered to ${channel} · ${formatTime(created_at)}`),
    text && (format === "markdown" ? renderMarkdown(text) : h("p", "plain", text)),
    files.length > 0 && h("div", "files", ...files),
  );
}

/** @param {string} warning */
export function renderWarning(warning) {
  return h("small", "attention warning", `Warning: ${warning}`);
}

/**
 * Renders the sum of several runs as one line, since a run that stored no rows has no position of its own.
 * @param {RunUsage[]} runs
 */
export function renderUsage(runs) {
  const formatSum = (/** @type {"input_tokens" | "output_tokens" | "cached_input_tokens"} */ field) =>
    runs.reduce((sum, run) => sum + run[field], 0).toLocaleString();
  const cached = runs.some((run) => run.cached_input_tokens) ? ` (${formatSum("cached_input_tokens")} cached)` : "";
  const label = runs.length > 1 ? `Tokens in ${runs.length} runs` : "Tokens";
  return h(
    "small",
    "usage",
    `${label}: ${formatSum("input_tokens")} input${cached}, ${formatSum("output_tokens")} output`,
  );
}

/** @param {Approval} approval */
export function renderApprovalCard(approval) {
  const createDecisionHandler = (/** @type {boolean} */ allow) => () =>
    sendJson("POST", encodePath`/approvals/${approval.id}`, { allow });
  const expiry = h("small", "grow", `Denied if nobody answers by ${formatTime(approval.expires_at)}`);
  return h(
    "article",
    { className: "card approval", ariaLabel: "Approval" },
    h(
      "header",
      {},
      renderIcon("shield"),
      h("h2", {}, "Allow the agent to call ", h("code", {}, approval.tool_name), "?"),
    ),
    h("pre", {}, formatJson(approval.arguments)),
    h(
      "div",
      "actions",
      expiry,
      h(
        "div",
        "actions",
        renderButton("Deny", createDecisionHandler(false)),
        renderButton("Allow", createDecisionHandler(true), "primary"),
      ),
    ),
  );
}
