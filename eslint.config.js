import js from "@eslint/js";
import globals from "globals";

/** From the bottom. A folder imports only from the rows beneath it. */
const LAYERS = [["geometry"], ["state"], ["viewer", "sync"], ["tools"], ["panels"], ["pages"]];
const WITHOUT_DOM = ["frontend/geometry/**", "frontend/state/**"];

const layering = LAYERS.flatMap((row, level) =>
  row.map((folder) => {
    const barred = LAYERS.slice(level).flat().filter((other) => other !== folder);
    const patterns = barred.map((other) => `../${other}/*`);
    return {
      files: [`frontend/${folder}/**`],
      rules: { "no-restricted-imports": ["error", { patterns }] },
    };
  }),
);

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals["shared-node-browser"] },
    rules: {
      eqeqeq: "error",
      "max-len": ["error", 100],
      "no-unused-vars": ["error", { argsIgnorePattern: "^_" }],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  { ignores: [...WITHOUT_DOM, "tests/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/{benchmarks,browser}/**"], languageOptions: { globals: globals.browser } },
  ...layering,
];
