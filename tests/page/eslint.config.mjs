import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["**/charts.js"], languageOptions: { sourceType: "script", globals: { ...globals.browser, Plot: "readonly" } } },
  { files: ["**/*.mjs"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
