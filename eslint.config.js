import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["target/", "dist/", "**/target/"] },
  js.configs.recommended,
  { files: ["**/*.mjs"], rules: { "no-unused-vars": ["error", { ignoreUsingDeclarations: true }] } },
  ...typescript.configs.strict.map((config) => ({ ...config, files: ["**/*.ts"] })),
  { languageOptions: { globals: { ...globals.browser, ...globals.node } } },
];
