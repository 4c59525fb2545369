import { join } from "node:path";
import { expect, test } from "vitest";
import { createSandbox, root } from "../support/binary.ts";

const formatResult = (verdict, anomalies) =>
  JSON.stringify({
    verdict,
    cluster: { system: "Redis", version: "v=7.0.15" },
    totals: { acked: 400 },
    rounds: [{ number: 1, anomalies }],
  });

test.for([
  [
    "the expected loss",
    formatResult("DATA LOSS", [{ kind: "lost", count: 7 }]),
    0,
    "| DATA LOSS: 2 of 2 | 7 lost of 400 | 1 |",
  ],
  ["a pass", formatResult("PASS", []), 1, "| PASS: 2 of 2 | 0 of 400 |"],
  [
    "another finding",
    formatResult("INCONSISTENT", [{ kind: "diverged", count: 1 }]),
    1,
    "| INCONSISTENT: 2 of 2 | 1 diverged",
  ],
  ["no output", "", 1, "| no verdict: 2 of 2 |"],
])("a row that expects a loss, given %s", async ([, output, code, cells]) => {
  const sandbox = createSandbox();
  sandbox.write("soak", `#!/bin/sh\nprintf %s '${output}'\n`);
  const args = [join(root, "bench/findings.ts"), "--runs", 2, "--only", "redis --faults cold-restart"];
  const env = { ...sandbox.env, XCE_TEST_BINARY: sandbox.getPath("soak") };
  const result = await sandbox.run(args, "", { program: process.execPath, env });
  expect(result).toMatchObject({ code, out: expect.stringContaining(cells) });
});
