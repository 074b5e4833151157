import { h } from "./dom.js";
import { storeTokenAndReload } from "./token.js";
import { renderErrorAlert } from "./widgets.js";

/** @param {string} errorMessage */
export function renderSignIn(errorMessage) {
  const tokenInput = h("input", { type: "password", required: true, autofocus: true, pattern: " *[!-~]+ *" });
  const alert = renderErrorAlert();
  alert.textContent = errorMessage;
  const form = h(
    "form",
    "card",
    h("h1", "brand", h("img", { src: "icon.svg", alt: "" }), "chanbox"),
    h("label", "field", h("span", {}, "Access token"), tokenInput),
    h(
      "small",
      {},
      "The host logs the location of its token at startup. By default it is in the file chanbox.db.token.",
    ),
    alert,
    h("button", "primary", "Sign in"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    storeTokenAndReload(tokenInput.value.trim());
  };
  return h("main", "signin", form);
}
