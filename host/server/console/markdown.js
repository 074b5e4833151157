// Renders a subset of Markdown as elements. HTML is treated as text, and images are never loaded.

import { h } from "./dom.js";

/** Each span has a maximum length, so that text with many unclosed delimiters is matched in linear time. */
const SPAN = new RegExp(
  [
    /\\(?<escaped>[\\`*_[\]|#~])/,
    /(?<ticks>`{1,3})(?<code>[^`\n].{0,500}?)\k<ticks>/,
    /\*\*(?<strong>\S.{0,500}?)\*\*(?!\*)/,
    /~~(?<strikethrough>\S.{0,500}?)~~/,
    /(?<![\w*])(?<delimiter>[*_])(?<emphasis>[^\s*_][^*_\n]{0,500})(?<!\s)\k<delimiter>(?![\w*])/,
    /!?\[(?<label>[^[\]\n]{1,200})\]\((?<target>https?:\/\/(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})\)/,
    /(?<url>https?:\/\/(?:[^\s<>()]|\([^\s<>()]{0,200}\)){1,2000}(?<=[\p{L}\p{N}_/=#)]))/u,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gu",
);
const FENCE = /^\s*(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^#{1,6} /;
const LIST_ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) /;
const QUOTE = /^> ?/;
const THEMATIC_BREAK = /^(?:-{3,}|\*{3,})$/;
const TABLE_DELIMITER = /^\|[-:| ]+$/;
const MAX_DEPTH = 6;

/** @param {string} text */
export function renderMarkdown(text) {
  return h("div", "prose", renderBlocks(text.split(/\r?\n/), 0));
}

/**
 * @param {string[]} lines
 * @param {number} depth
 */
function renderBlocks(lines, depth) {
  let index = 0;
  /** Consumes the next line, and the following lines that satisfy `isContinuation`. */
  const takeLines = (/** @type {(line: string) => boolean} */ isContinuation = () => false) => {
    const start = index++;
    while (index < lines.length && isContinuation(lines[index])) index++;
    return lines.slice(start, index);
  };
  const renderNextBlock = () => {
    const line = lines[index];
    const mayNest = depth < MAX_DEPTH;
    const fence = FENCE.exec(line)?.[1];
    if (fence) {
      const code = takeLines((line) => !line.trimStart().startsWith(fence)).slice(1);
      index++;
      return h("pre", {}, code.join("\n"));
    }
    if (HEADING.test(line)) return h("h3", {}, renderSpans(takeLines()[0].replace(HEADING, "")));
    if (THEMATIC_BREAK.test(line)) return takeLines() && h("hr");
    if (line.startsWith("|") && TABLE_DELIMITER.test(lines[index + 1] ?? ""))
      return renderTable(takeLines((row) => row.startsWith("|")));
    if (mayNest && QUOTE.test(line)) {
      const quoted = takeLines((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
      return h("blockquote", {}, renderBlocks(quoted, depth + 1));
    }
    const firstItem = mayNest && LIST_ITEM.exec(line);
    if (firstItem) {
      const list = firstItem[2] ? h("ol", { start: Number(firstItem[2]) }) : h("ul");
      const indent = new RegExp(`^ {${firstItem[1].length + 1},${firstItem[0].length}}`);
      const isSibling = (/** @type {RegExpExecArray | null} */ item) => item && !item[2] === !firstItem[2];
      while (isSibling(LIST_ITEM.exec(lines[index] ?? ""))) {
        const [head, ...rest] = takeLines((line) => indent.test(line) || !line.trim());
        const inner = [head.replace(LIST_ITEM, ""), ...rest.map((line) => line.replace(indent, ""))];
        list.append(h("li", {}, renderBlocks(inner, depth + 1)));
      }
      return list;
    }
    const blockStarts = [FENCE, HEADING, LIST_ITEM, QUOTE, /^\|/, /^\s*$/];
    return h("p", {}, renderSpans(takeLines((line) => !blockStarts.some((start) => start.test(line))).join("\n")));
  };
  const fragment = new DocumentFragment();
  while (index < lines.length) {
    if (lines[index].trim()) fragment.append(renderNextBlock());
    else index++;
  }
  return fragment;
}

/** @param {string[]} lines */
function renderTable([head, , ...body]) {
  const element = h("table");
  for (const [index, line] of [head, ...body].entries()) {
    const row = element.insertRow();
    const cells = line.trimEnd().replace(/^\||\|$/g, "");
    for (const cell of cells.split(/(?<!\\)\|/)) row.append(h(index ? "td" : "th", {}, renderSpans(cell.trim())));
  }
  return element;
}

/**
 * @param {string} text
 * @returns {DocumentFragment}
 */
function renderSpans(text) {
  const fragment = new DocumentFragment();
  let end = 0;
  for (const match of text.matchAll(SPAN)) {
    fragment.append(text.slice(end, match.index), renderSpan(match.groups ?? {}));
    end = match.index + match[0].length;
  }
  fragment.append(text.slice(end));
  return fragment;
}

/** @param {Record<string, string>} groups */
function renderSpan({ escaped, code, strong, strikethrough, emphasis, label, target, url }) {
  if (escaped) return escaped;
  if (code) return h("code", {}, code);
  if (strong) return h("strong", {}, renderSpans(strong));
  if (strikethrough) return h("s", {}, renderSpans(strikethrough));
  if (emphasis) return h("em", {}, renderSpans(emphasis));
  const href = target ?? url;
  return h("a", { href, title: href, target: "_blank", rel: "noreferrer" }, label ?? url);
}
