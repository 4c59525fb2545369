import { defineConfig } from "vitest/config";

export default defineConfig({
  // Vite does not know `with { type: "text" }`, by which the source imports the files in clusters/.
  plugins: [
    { name: "text", transform: (text, id) => (id.endsWith(".yaml") ? `export default ${JSON.stringify(text)}` : null) },
  ],
  test: {
    // Most tests wait for elections, which more competition for the processor would disturb.
    maxWorkers: 2,
    projects: [
      {
        extends: true,
        test: {
          name: "core",
          include: ["test/**/*.test.ts"],
          exclude: ["**/*.{real,agents}.test.ts"],
          testTimeout: 60_000,
        },
      },
      {
        extends: true,
        test: { name: "real", include: ["test/**/*.real.test.ts"], testTimeout: 300_000, hookTimeout: 120_000 },
      },
      { test: { name: "agents", include: ["test/**/*.agents.test.ts"], testTimeout: 300_000, hookTimeout: 300_000 } },
    ],
  },
});
