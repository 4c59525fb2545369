import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";

export const readOutputFiles = (sandbox) =>
  readdirSync(sandbox.getPath("out"), { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => readFileSync(join(entry.parentPath, entry.name), "utf8"));

/** The result of a script that fails with `code`, prints nothing, and has an error that matches `pattern`. */
export const createFailureMatcher = (code, pattern) => ({ code, out: "", err: expect.stringMatching(pattern) });

/** No command may pass, or say that a job is lost. Each must name the cause, and none may show a secret. */
export async function expectRefused(sandbox, cause, secrets = []) {
  const location = `scope=${sandbox.scope} namespace=${sandbox.env.NOMAD_NAMESPACE || "default"}`;
  sandbox.write("old.tsv", `# xce-journal 1 ${location}\n0-0-1-0\tacked\t1.0\t2.0\n`);
  for (const line of ["expect-jobs 0", "expect-job 0-0-1-0", "expect-acked old.tsv", "joblist", "wait-healthy"]) {
    const { code, out, err } = await sandbox.runScript(line);
    expect({ line, code, out, err }).toEqual({ line, code: 1, out: "", err: expect.stringMatching(cause) });
    for (const secret of secrets) expect(err).not.toContain(secret);
  }
}

/** A soak with these credentials must end in ERROR, inject no fault, and keep the secret out of all that it writes. */
export async function expectSoakRefused(sandbox, cause, secret) {
  const flags = ["--masters", sandbox.env.XCE_MASTERS, "--control", "echo >injected", "--out", "out"];
  const { code, out, err } = await sandbox.run(["soak", ...flags]);
  expect(out).toMatch(/^ERROR /m);
  expect(code).toBe(1);
  expect(sandbox.read("out/report.html")).toMatch(cause);
  expect(readdirSync(sandbox.dir)).not.toContain("injected");
  const files = readOutputFiles(sandbox);
  expect([out, err, ...files].filter((text) => text.includes(secret))).toEqual([]);
}
