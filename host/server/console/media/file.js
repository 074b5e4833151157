// An image, audio or video file that is fetched when it nears the viewport, and released when it leaves.

/** @import { Asset } from "../types.js" */
import { fetchApi } from "../api.js";
import { setChildren, h } from "../dom.js";
import { formatBytes, formatError } from "../format.js";
import { renderButton, renderIconButton, showModal } from "../widgets.js";
import { Pool } from "./pool.js";

const pool = new Pool();

export class MediaFile extends HTMLElement {
  #asset;
  #path;
  #preview = h("div", "preview");
  /** An object URL, so that no element needs the token in its URL. */
  #url = "";
  #isNearViewport = false;
  #isDownloadPending = false;
  #playbackPosition = 0;
  /** @type {HTMLMediaElement | undefined} */
  #player;
  /** @type {HTMLDialogElement | undefined} */
  #viewer;
  /** @type {IntersectionObserver | undefined} */
  #observer;

  /**
   * @param {Asset} asset
   * @param {string} path
   */
  constructor(asset, path) {
    super();
    this.#asset = asset;
    this.#path = path;
    this.className = asset.media_type.split("/")[0];
    const download = renderIconButton("download", `Download ${asset.filename}`, () => this.#download());
    const caption = h(
      "footer",
      {},
      h("span", "title", asset.filename),
      h("small", {}, formatBytes(asset.size)),
      download,
    );
    this.append(this.#preview, caption);
    this.#showUnloaded();
  }

  get size() {
    return this.#asset.size;
  }

  get inUse() {
    return Boolean(this.#viewer?.open || this.#player?.paused === false || this.#isDownloadPending);
  }

  connectedCallback() {
    const onIntersection = (/** @type {IntersectionObserverEntry[]} */ entries) => {
      this.#isNearViewport = entries[entries.length - 1].isIntersecting;
      if (this.#isNearViewport) pool.enqueue(this);
      else this.#releaseIfIdle();
    };
    this.#observer = new IntersectionObserver(onIntersection, { root: this.closest(".scroller"), rootMargin: "400px" });
    this.#observer.observe(this);
  }

  disconnectedCallback() {
    this.#observer?.disconnect();
    this.#viewer?.close();
    pool.release(this);
  }

  /** @param {AbortSignal} signal */
  async load(signal) {
    signal.addEventListener("abort", () => this.#unload());
    setChildren(this.#preview, h("small", {}, "Loading…"));
    try {
      const blob = await fetchBlob(this.#path, this.#asset, signal);
      signal.throwIfAborted();
      this.#url = URL.createObjectURL(blob);
    } catch (error) {
      this.#isDownloadPending = false;
      if (!signal.aborted) this.#showUnloaded(formatError(error));
      throw error;
    }
    setChildren(this.#preview, this.className === "image" ? this.#renderImage() : this.#renderPlayer());
    if (this.#isDownloadPending) this.#download();
  }

  #unload() {
    this.#playbackPosition = this.#player?.currentTime || this.#playbackPosition;
    this.#player?.removeAttribute("src");
    this.#player?.load();
    URL.revokeObjectURL(this.#url);
    this.#url = "";
    this.#player = undefined;
    if (!this.#preview.querySelector(".load")) this.#showUnloaded();
  }

  #releaseIfIdle() {
    if (!this.#isNearViewport && !this.inUse) pool.release(this);
  }

  #showUnloaded(errorMessage = "") {
    const loadButton = renderButton(errorMessage ? "Try again" : "Load", () => this.#loadWithPriority(), "load");
    setChildren(this.#preview, errorMessage && h("small", {}, errorMessage), loadButton);
  }

  #loadWithPriority() {
    if (!pool.prioritize(this))
      throw new Error("the media memory limit is reached; stop another file to load this one");
  }

  #download() {
    if (!this.#url) this.#loadWithPriority();
    else h("a", { href: this.#url, download: this.#asset.filename }).click();
    this.#isDownloadPending = !this.#url;
  }

  /** @param {Event | string} event */
  #showDecodeError = (event) => {
    if (typeof event === "string" || !this.contains(/** @type {Node} */ (event.target))) return;
    this.#player = undefined;
    setChildren(this.#preview, h("small", {}, "This browser cannot show the file. You can still download it."));
  };

  #renderImage() {
    const image = h("img", { src: this.#url, alt: this.#asset.filename, onerror: this.#showDecodeError });
    return Object.assign(
      renderButton(image, () => void this.#openViewer(), "picture"),
      { title: "View at full size" },
    );
  }

  async #openViewer() {
    const close = renderIconButton("close", "Close", () => this.#viewer?.close());
    const download = renderIconButton("download", "Download", () => this.#download());
    const image = h("img", { src: this.#url, alt: this.#asset.filename });
    const toggleFit = () => (zoom.ariaPressed = String(image.classList.toggle("actual")));
    const zoom = Object.assign(renderIconButton("zoom", "Actual size", toggleFit), { ariaPressed: "false" });
    const bar = h("header", "bar", h("h2", "title grow", this.#asset.filename), zoom, download, close);
    this.#viewer = h("dialog", { className: "viewer", ariaLabel: this.#asset.filename }, bar, h("div", {}, image));
    await showModal(this.#viewer);
    this.#releaseIfIdle();
  }

  #renderPlayer() {
    this.#player = h(this.className === "audio" ? "audio" : "video", {
      src: this.#url,
      controls: true,
      preload: "metadata",
      currentTime: this.#playbackPosition,
      onerror: this.#showDecodeError,
      onpause: () => this.#releaseIfIdle(),
    });
    return this.#player;
  }
}

customElements.define("media-file", MediaFile);

/**
 * Fetches an asset, and fails if it exceeds the `size` that the pool reserved for it.
 * @param {string} path
 * @param {Asset} asset
 * @param {AbortSignal} signal
 */
async function fetchBlob(path, { size, media_type }, signal) {
  let remainingBytes = size;
  const sizeLimiter = new TransformStream({
    transform(chunk, stream) {
      if ((remainingBytes -= chunk.length) < 0) stream.error(new Error("the file exceeds its recorded size"));
      else stream.enqueue(chunk);
    },
  });
  const { body } = await fetchApi(path, { signal });
  return new Response(body?.pipeThrough(sizeLimiter), { headers: { "content-type": media_type } }).blob();
}
