// The attachments of an unsent message.

/** @import { InputCapabilities, Upload } from "../types.js" */
import { encodePath, fetchApi } from "../api.js";
import { h } from "../dom.js";
import { formatBytes, formatError } from "../format.js";
import { renderIconButton } from "../widgets.js";
import { renderFileChip } from "./cards.js";

/** @typedef {{ chip: HTMLElement, controller: AbortController, pendingId: Promise<string>, id?: string }} Draft */

export class Drafts {
  element = h("div", "files");
  /** @type {Set<Draft>} */
  #drafts = new Set();
  #uploadsPath;
  #onError;

  /**
   * @param {string} sessionId
   * @param {(message: string) => void} onError
   */
  constructor(sessionId, onError) {
    this.#uploadsPath = encodePath`/sessions/${sessionId}/uploads`;
    this.#onError = onError;
  }

  /**
   * @param {File} file
   * @param {InputCapabilities} limits
   */
  add(file, limits) {
    const validationError = getValidationError(file, this.#drafts.size, limits);
    if (validationError) return this.#onError(`${file.name} was not attached: ${validationError}.`);

    const controller = new AbortController();
    const preview = file.type.startsWith("image/") ? h("img", { src: URL.createObjectURL(file), alt: "" }) : undefined;
    if (preview) controller.signal.addEventListener("abort", () => URL.revokeObjectURL(preview.src));
    const chip = renderFileChip({ filename: file.name, media_type: file.type, size: file.size }, preview);
    /** @type {Draft} */
    const draft = { chip, controller, pendingId: this.#upload(file, controller.signal) };
    chip.ariaBusy = "true";
    chip.append(renderIconButton("close", `Remove ${file.name}`, () => this.#discard(draft)));
    this.element.append(chip);
    this.#drafts.add(draft);
    draft.pendingId.then(
      (id) => {
        draft.id = id;
        chip.ariaBusy = null;
      },
      (error) => {
        if (!controller.signal.aborted) this.#onError(`${file.name} was not attached. ${formatError(error)}.`);
        this.#remove(draft);
      },
    );
  }

  /** Resolves to the upload ids and a callback to call after sending them, or to null if any upload failed. */
  async waitForUploads() {
    const drafts = [...this.#drafts];
    const ids = await Promise.all(drafts.map((draft) => draft.pendingId)).catch(() => null);
    return ids && { ids, markSent: () => drafts.forEach((draft) => this.#remove(draft)) };
  }

  discardAll() {
    this.#drafts.forEach((draft) => this.#discard(draft));
  }

  /**
   * @param {File} file
   * @param {AbortSignal} signal
   */
  async #upload(file, signal) {
    const target = this.#uploadsPath + encodePath`?filename=${file.name}`;
    /** @type {Upload} */
    const upload = await (await fetchApi(target, { method: "POST", body: file, signal })).json();
    return upload.id;
  }

  /** @param {Draft} draft */
  #discard(draft) {
    this.#remove(draft);
    // If this request is lost, the upload expires on the host.
    if (draft.id)
      fetchApi(this.#uploadsPath + encodePath`/${draft.id}`, { method: "DELETE", keepalive: true }).catch(() => {});
  }

  /** @param {Draft} draft */
  #remove(draft) {
    draft.controller.abort();
    draft.chip.remove();
    this.#drafts.delete(draft);
  }
}

/**
 * Returns the reason that the host would reject `file`, if that can be determined without uploading it.
 * @param {File} file
 * @param {number} attachedCount
 * @param {InputCapabilities} limits
 */
function getValidationError(file, attachedCount, { file_media_types: types, max_files, max_file_bytes }) {
  if (!types.length) return "this agent takes no files";
  if (!types.includes(file.type))
    return `it is ${file.type || "of no known type"}, and this agent takes ${types.join(", ")}`;
  if (max_file_bytes && file.size > max_file_bytes) return `it is larger than ${formatBytes(max_file_bytes)}`;
  if (max_files && attachedCount >= max_files) return `a message takes ${max_files} files at most`;
}
