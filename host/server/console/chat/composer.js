/** @import { InputCapabilities } from "../types.js" */
import { getJson, encodePath, sendJson } from "../api.js";
import { h } from "../dom.js";
import { refreshOnChange } from "../events.js";
import { formatError } from "../format.js";
import { renderIcon } from "../icons.js";
import { renderIconButton, renderErrorAlert } from "../widgets.js";
import { Drafts } from "./drafts.js";

/**
 * @param {AbortSignal} signal
 * @param {string} sessionId
 * @param {() => void} onSent
 */
export function createComposer(signal, sessionId, onSent) {
  const storageKey = `chanbox-draft-${sessionId}`;
  const value = sessionStorage.getItem(storageKey) ?? "";
  const text = h("textarea", { rows: 1, placeholder: "Message the agent", ariaLabel: "Message", value });
  const errorAlert = renderErrorAlert();
  const drafts = new Drafts(sessionId, (message) => errorAlert.append(`${message}\n`));
  const fileInput = h("input", { type: "file", multiple: true, hidden: true });
  const attachButton = Object.assign(
    renderIconButton("attach", "Attach", () => fileInput.click()),
    { hidden: true },
  );
  const stop = renderIconButton("stop", "Stop", () => sendJson("POST", encodePath`/sessions/${sessionId}/stop`));
  stop.classList.add("stop");
  const submitButton = h("button", { className: "icon primary", title: "Send", ariaLabel: "Send" }, renderIcon("up"));
  const form = h(
    "form",
    "composer",
    errorAlert,
    drafts.element,
    h("div", "entry", attachButton, text, stop, submitButton),
    fileInput,
  );

  /** @type {InputCapabilities | undefined} */
  let limits;
  const loadLimits = async () => {
    limits ??= /** @type {InputCapabilities} */ (await getJson("/input", signal));
    fileInput.accept = limits.file_media_types.join(",");
    attachButton.hidden = !fileInput.accept;
  };
  refreshOnChange(signal, loadLimits, () => {});
  const addFiles = (/** @type {FileList | null | undefined} */ files) => {
    errorAlert.textContent = "";
    for (const file of files ?? []) if (limits) drafts.add(file, limits);
  };

  // The id is an idempotency key: resubmitting the same content after a lost response runs it only once.
  let attempt = { id: "", content: "" };
  const submitMessage = async () => {
    const files = await drafts.waitForUploads();
    if (!files || !(text.value.trim() || files.ids.length)) return;
    const input = { text: text.value, attachments: files.ids };
    const content = JSON.stringify(input);
    if (attempt.content !== content) attempt = { id: generateId(), content };
    await sendJson("POST", encodePath`/sessions/${sessionId}/input`, { id: attempt.id, ...input });
    attempt = { id: "", content: "" };
    files.markSent();
    if (text.value.startsWith(input.text)) text.value = text.value.slice(input.text.length);
    sessionStorage.setItem(storageKey, text.value);
    onSent();
  };

  let pendingSubmit = Promise.resolve();
  form.onsubmit = (event) => {
    event.preventDefault();
    errorAlert.textContent = "";
    submitButton.ariaBusy = "true";
    pendingSubmit = pendingSubmit
      .then(submitMessage)
      .catch((error) => void (errorAlert.textContent = `Not sent. ${formatError(error)}.`))
      .finally(() => (submitButton.ariaBusy = null));
  };
  text.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  text.oninput = () => sessionStorage.setItem(storageKey, text.value);
  text.onpaste = (event) => {
    // Office applications add an image of the copied text to the clipboard.
    const clipboardData = event.clipboardData;
    if (!clipboardData?.files.length || clipboardData.types.includes("text/rtf")) return;
    event.preventDefault();
    addFiles(clipboardData.files);
  };
  fileInput.onchange = () => {
    addFiles(fileInput.files);
    fileInput.value = "";
    text.focus();
  };
  handleFileDrops(signal, form, addFiles);
  signal.addEventListener("abort", () => pendingSubmit.then(() => drafts.discardAll()));
  addEventListener("pagehide", () => drafts.discardAll(), { signal });

  return { form, text, stop };
}

/**
 * Accepts files dropped anywhere in the window, because an unhandled drop makes the browser navigate to the file.
 * @param {AbortSignal} signal
 * @param {HTMLElement} target
 * @param {(files: FileList) => void} addFiles
 */
function handleFileDrops(signal, target, addFiles) {
  const handleDragEvent = (/** @type {DragEvent} */ event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    target.classList.toggle("drag-over", event.type === "dragover");
    if (event.type === "drop") addFiles(event.dataTransfer.files);
  };
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"]))
    addEventListener(type, handleDragEvent, { signal });
}

/** Returns 128 random bits in hexadecimal. `crypto.randomUUID` is unavailable outside a secure context. */
function generateId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
