import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, onTestFinished, vi } from "vitest";
import { parseUrl } from "../../src/backends/registry.ts";
import { Client } from "../../src/client/client.ts";
import { getUrlEnvironment } from "../../src/client/url.ts";
import { freePorts } from "../../src/platform/ports.ts";
import { LocalCluster } from "../../src/zx/local-cluster.ts";
import { createSandbox } from "../support/binary.ts";

let scopeCount = 0;

/** Runs a cluster of test/servers around the enclosing tests. The result gains its layout before they start. */
export function useCluster(definition) {
  const system = {
    /** A sandbox whose scripts reach this cluster, in a scope that is new unless it is named. */
    createSandbox(scope = `test-${++scopeCount}`, variables = {}) {
      const sandbox = createSandbox({
        ...system.env,
        ...getUrlEnvironment({ ...parseUrl(system.masters), scope }),
        ...variables,
      });
      /** Runs a script that must pass, and gives its output. */
      async function runPassingScript(text, ...args) {
        const { code, out, err } = await sandbox.runScript(text, ...args);
        expect({ code, err }).toEqual({ code: 0, err: "" });
        return out;
      }
      return { ...sandbox, scope, runPassingScript };
    },
    /** Opens a client in this process, on the scope and with the variables of `sandbox`. */
    async openClient({ env }) {
      for (const [name, value] of Object.entries(env))
        if (!/^(XCE_(?!SCOPE$)|HOME$|TMPDIR$)/.test(name)) vi.stubEnv(name, value);
      const client = await Client.open(parseUrl(env.XCE_MASTERS), 30_000);
      onTestFinished(() => {
        client.close();
        vi.unstubAllEnvs();
      });
      return client;
    },
    /** As `openClient`, for a test that makes single attempts. */
    async openBackend(sandbox) {
      const { backend, url } = await system.openClient(sandbox);
      const controller = new AbortController();
      onTestFinished(() => controller.abort());
      return { backend, url, context: { signal: controller.signal } };
    },
    /** Runs one of the system's own programs, and gives its output. */
    async cli(program, ...args) {
      const options = { env: { ...process.env, ...system.env }, maxBuffer: 2 ** 28 };
      return (await promisify(execFile)(program, args, options)).stdout;
    },
  };
  beforeAll(async () => {
    system.dir = mkdtempSync(join(tmpdir(), "xce-real-"));
    Object.assign(system, await definition.layOut({ dir: system.dir, freePorts }));
    system.addresses = parseUrl(system.masters).masters;
    system.cluster = new LocalCluster(system.nodes, system.dir);
    await system.cluster.up();
  });
  afterAll(async () => {
    await system.cluster?.[Symbol.asyncDispose]();
    rmSync(system.dir, { recursive: true, force: true });
  });
  return system;
}
