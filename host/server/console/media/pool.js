// Schedules media fetches within a concurrency limit and a memory budget. Independent of the DOM and the network.

export const MAX_FETCHES = 2;
export const MAX_QUEUE_LENGTH = 32;
export const MAX_BYTES = 60 * 2 ** 20;

/**
 * @typedef {object} Resource
 * @property {number} size
 * @property {boolean} inUse true while it is open or playing
 * @property {(signal: AbortSignal) => Promise<void>} load fetches its bytes, and retains them until `signal` aborts
 */

export class Pool {
  /** @type {Map<Resource, AbortController>} the resources that are loading or loaded */
  #active = new Map();
  /** @type {Resource[]} */
  #queue = [];
  #fetchCount = 0;

  /**
   * Queues `resource` until it fits in the memory budget. If the queue is full, its oldest entry is dropped.
   * @param {Resource} resource
   */
  enqueue(resource) {
    if (this.#active.has(resource) || this.#queue.includes(resource)) return;
    this.#queue = [...this.#queue, resource].slice(-MAX_QUEUE_LENGTH);
    this.#startFetches();
  }

  /**
   * Moves `resource` to the front of the queue, and evicts unused resources until it fits. Returns false if it cannot.
   * @param {Resource} resource
   */
  prioritize(resource) {
    if (this.#active.has(resource)) return true;
    for (const other of this.#active.keys()) if (!this.#fitsInBudget(resource) && !other.inUse) this.#evict(other);
    this.#queue = [resource, ...this.#queue.filter((other) => other !== resource)].slice(0, MAX_QUEUE_LENGTH);
    const fits = this.#fitsInBudget(resource);
    this.#startFetches();
    return fits;
  }

  /** @param {Resource} resource */
  release(resource) {
    this.#evict(resource);
    this.#queue = this.#queue.filter((other) => other !== resource);
    // Deferred, because a view releases all its files synchronously, and none of them should start loading in between.
    queueMicrotask(() => this.#startFetches());
  }

  /** @param {Resource} resource */
  #evict(resource) {
    this.#active.get(resource)?.abort();
    this.#active.delete(resource);
  }

  /** @param {Resource} resource */
  #fitsInBudget(resource) {
    return [...this.#active.keys()].reduce((sum, { size }) => sum + size, resource.size) <= MAX_BYTES;
  }

  #startFetches() {
    while (this.#fetchCount < MAX_FETCHES) {
      const index = this.#queue.findIndex((resource) => this.#fitsInBudget(resource));
      if (index < 0) return;
      this.#fetchResource(this.#queue.splice(index, 1)[0]);
    }
  }

  /** @param {Resource} resource */
  async #fetchResource(resource) {
    const controller = new AbortController();
    this.#active.set(resource, controller);
    this.#fetchCount++;
    await resource.load(controller.signal).catch(() => controller.signal.aborted || this.#evict(resource));
    this.#fetchCount--;
    this.#startFetches();
  }
}
