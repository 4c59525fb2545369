import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    // Most tests wait for elections, which more competition for the processor would disturb.
    maxWorkers: 2,
    projects: [
      {
        test: {
          name: "core",
          include: ["test/**/*.test.ts"],
          exclude: ["**/*.{real,agents}.test.ts"],
          testTimeout: 60_000,
        },
      },
      { test: { name: "real", include: ["test/**/*.real.test.ts"], testTimeout: 300_000, hookTimeout: 120_000 } },
      { test: { name: "agents", include: ["test/**/*.agents.test.ts"], testTimeout: 300_000, hookTimeout: 300_000 } },
    ],
  },
});
