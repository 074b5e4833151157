/** Characters that are invisible, or that reorder the surrounding text. */
const INVISIBLE_CHARACTERS = /[\p{Cf}\p{Default_Ignorable_Code_Point}\p{Zl}\p{Zp}\x7f-\x9f]/gu;

/** @param {number} byteCount */
export function formatBytes(byteCount) {
  if (byteCount < 1024) return `${byteCount} B`;
  const [amount, unit] = byteCount < 2 ** 20 ? [byteCount / 1024, "KiB"] : [byteCount / 2 ** 20, "MiB"];
  return `${Number(amount.toFixed(1))} ${unit}`;
}

/**
 * Formats the time of day, and the date unless it is today.
 * @param {string} timestamp
 */
export function formatTime(timestamp) {
  const date = new Date(timestamp);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { timeStyle: "short", dateStyle: isToday ? undefined : "medium" });
}

/**
 * Converts snake case to sentence case: `not_sent` becomes `Not sent`.
 * @param {string} name
 */
export function formatIdentifier(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
}

/**
 * Parses JSON. An unsafe integer, such as a long id, is preserved as raw JSON instead of being rounded.
 * @param {string} text
 */
export function parseJson(text) {
  return JSON.parse(text, (_, value, { source = "" } = {}) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isRounded && source ? JSON.rawJSON(source) : value;
  });
}

/**
 * Indents JSON, and escapes the characters that could hide or reorder part of it.
 * @param {unknown} value
 */
export function formatJson(value) {
  const escapeCharacter = (/** @type {string} */ character) => `\\u{${character.codePointAt(0)?.toString(16)}}`;
  return JSON.stringify(value, null, 2).replace(INVISIBLE_CHARACTERS, escapeCharacter);
}

/**
 * Like `formatJson`, for text from a model or a connector. Invalid JSON is returned unchanged.
 * @param {string} text
 */
export function formatJsonText(text) {
  try {
    return formatJson(parseJson(text));
  } catch {
    return text;
  }
}

/** @param {unknown} error */
export function formatError(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.charAt(0).toUpperCase() + message.slice(1);
}
