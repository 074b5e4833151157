// Form controls for the fields of a connector's config schema.

/** @import { Child } from "../dom.js" */
/** @import { Channel, Json, JsonObject, Schema } from "../types.js" */
import { h } from "../dom.js";
import { parseJson, formatIdentifier } from "../format.js";

/** @typedef {{ config: JsonObject, secrets: Record<string, string> }} Values */
/** @typedef {{ element: HTMLElement, writeTo: (values: Values) => void }} Field */

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {Child} [hint]
 */
export function renderField(label, control, hint) {
  const isCheckbox = control instanceof HTMLInputElement && control.type === "checkbox";
  control.ariaLabel = label;
  return h("label", isCheckbox ? "field check" : "field", h("span", {}, label), control, hint && h("small", {}, hint));
}

/**
 * @param {Schema} schema
 * @param {Channel} [channel] the source of the initial values
 * @returns {Field[]}
 */
export function createConfigFields({ properties = {}, required = [] }, channel) {
  return Object.entries(properties).map(([name, schema]) => {
    const label = schema.title ?? formatIdentifier(name);
    const isRequired = required.includes(name);
    if (schema.writeOnly) return createSecretField(name, label, schema, isRequired, channel?.secrets.includes(name));
    const [control, readValue] = createControl(label, schema, channel?.config[name], isRequired);
    return {
      element: renderField(label, control, schema.description),
      writeTo({ config }) {
        const value = readValue();
        if (value === undefined) delete config[name];
        else config[name] = value;
      },
    };
  });
}

/**
 * The API never returns a secret, so an empty field leaves the saved value unchanged.
 * @param {string} name
 * @param {string} label
 * @param {Schema} schema
 * @param {boolean} isRequired
 * @returns {Field}
 */
function createSecretField(name, label, schema, isRequired, isSaved = false) {
  const placeholder = isSaved ? "Saved. Type here to replace it." : "";
  const input = h("input", { type: "password", autocomplete: "new-password", placeholder });
  input.required = isRequired && !isSaved;
  const clearCheckbox = h("input", { type: "checkbox" });
  const clearField = isSaved && !isRequired && renderField(`Clear ${label}`, clearCheckbox);
  return {
    element: h("div", "cards", renderField(label, input, schema.description), clearField),
    writeTo({ secrets }) {
      if (input.value || clearCheckbox.checked) secrets[name] = input.value;
    },
  };
}

/**
 * Returns a control and a getter for its value. The getter returns undefined if the connector's default should apply.
 * @param {string} label
 * @param {Schema} schema
 * @param {Json | undefined} value
 * @param {boolean} required
 * @returns {[HTMLElement, () => Json | undefined]}
 */
function createControl(label, schema, value, required) {
  const { type, enum: choices } = schema;
  const formatValue = (/** @type {Json | undefined} */ json) =>
    typeof json === "string" ? json : (JSON.stringify(json) ?? "");
  const placeholder = formatValue(schema.default ?? schema.examples?.[0]);
  if (choices) {
    const options = choices.map(
      (choice) =>
        new Option(formatValue(choice), formatValue(choice), false, formatValue(choice) === formatValue(value)),
    );
    const select = h("select", { required }, new Option(required ? "Choose…" : "Default", ""), ...options);
    return [select, () => choices[select.selectedIndex - 1]];
  }
  if (type === "boolean") {
    const checkbox = h("input", { type: "checkbox", checked: Boolean(value ?? schema.default) });
    const isDefault = () => !required && value === undefined && checkbox.checked === Boolean(schema.default);
    return [checkbox, () => (isDefault() ? undefined : checkbox.checked)];
  }
  if (type === "string") {
    const input = h("input", { value: formatValue(value), placeholder, required });
    return [input, () => input.value || undefined];
  }
  if (type === "integer" || type === "number") {
    const step = type === "integer" ? "1" : "any";
    const input = h("input", { type: "number", step, value: formatValue(value), placeholder, required });
    const readValue = () => (/^-?[1-9]\d*$/.test(input.value) ? parseJson(input.value) : input.valueAsNumber);
    return [input, () => (input.value ? readValue() : undefined)];
  }
  const textarea = h("textarea", { value: JSON.stringify(value) ?? "", placeholder: placeholder || "JSON", required });
  const readValue = () => {
    try {
      return textarea.value.trim() ? parseJson(textarea.value) : undefined;
    } catch (cause) {
      throw new Error(`${label} must be JSON, such as ["a", "b"]`, { cause });
    }
  };
  return [textarea, readValue];
}
