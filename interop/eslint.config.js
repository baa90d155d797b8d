import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import tseslint from "typescript-eslint";

export default defineConfig(js.configs.recommended, tseslint.configs.recommendedTypeChecked, {
  languageOptions: {
    parserOptions: { project: ["tsconfig.json", "tsconfig.console.json"], tsconfigRootDir: import.meta.dirname },
  },
  // tsc checks names, in JavaScript too.
  rules: { "no-undef": "off" },
});
