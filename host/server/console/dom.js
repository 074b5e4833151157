// Builds elements. A string child always becomes a text node, and the CSP forbids parsing a string as markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties a string sets `className`
 * @param {Child[]} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  setChildren(element, ...children);
  return element;
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function setChildren(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => child || []));
}

/** @typedef {{ key: string, version?: unknown, render: () => Element }} Entry */

/**
 * Returns a function that reconciles the children of `parent` with a list of entries. An entry with an unchanged key
 * and version keeps its element, including focus, selection and playback. A re-rendered entry stays open or focused.
 * @param {Element} parent
 */
export function createKeyedList(parent) {
  /** @type {Map<string, { version: unknown, element: Element }>} */
  let rendered = new Map();
  return (/** @type {Entry[]} */ entries) => {
    const previous = rendered;
    rendered = new Map();
    for (const { key, version, render } of entries) {
      const cached = previous.get(key);
      rendered.set(key, cached && cached.version === version ? cached : { version, element: render() });
    }
    const focusedKey = [...previous].find(([, { element }]) => element.contains(document.activeElement))?.[0];
    for (const [key, cached] of previous) {
      const replacement = rendered.get(key)?.element;
      if (replacement === cached.element) continue;
      if (cached.element.hasAttribute("open")) replacement?.setAttribute("open", "");
      cached.element.remove();
    }
    let nextElement = parent.firstElementChild;
    for (const { element } of rendered.values()) {
      if (element === nextElement) nextElement = nextElement.nextElementSibling;
      else parent.insertBefore(element, nextElement);
    }
    if (focusedKey && document.activeElement === document.body) restoreFocus(rendered.get(focusedKey)?.element);
  };
}

/**
 * Restores focus only to a link or a summary, because a button at the same position may now have a different action.
 * @param {Element | undefined} element
 */
function restoreFocus(element) {
  const target = element instanceof HTMLDetailsElement ? element.querySelector("summary") : element;
  if (target instanceof HTMLElement && target.matches("a, summary")) target.focus({ preventScroll: true });
}

/**
 * Creates an entry that is re-rendered whenever `data` changes.
 * @template T
 * @param {string} key
 * @param {T} data
 * @param {(data: T) => Element} render
 * @returns {Entry}
 */
export function createEntry(key, data, render) {
  return { key, version: JSON.stringify(data), render: () => render(data) };
}
