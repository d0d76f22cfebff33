import js from "@eslint/js";
import ts from "typescript-eslint";

export default [
  { ignores: ["plugin/lib/", "plugin/dist/"] },
  js.configs.recommended,
  ...ts.configs.strict,
];
