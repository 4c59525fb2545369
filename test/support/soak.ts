import { startReferenceCluster } from "./cluster.ts";

export const getLastLine = ({ out }) => out.trimEnd().split("\n").at(-1);

/** The exit code and the verdict. */
export const getEnding = (result) => [result.code, getLastLine(result).replace(/ rounds=.*/, "")];

/** `flags`, after those of `defaults` that they do not replace. */
export const withDefaults = (defaults, flags) => [
  ...Object.entries(defaults).flatMap((pair) => (flags.includes(pair[0]) ? [] : pair)),
  ...flags,
];

/**
 * A reference cluster that a soak must treat as someone else's. `cases` are arms of a shell `case` on the control's
 * word; any other word is passed to `xce_test cluster`.
 */
export async function startExternalCluster(cases = "", ...flags) {
  const sandbox = await startReferenceCluster(...flags);
  sandbox.write(
    "control",
    `#!/bin/sh\necho "$@" >>calls\ncase $1 in\n${cases}\n*) exec xce_test cluster "$@" ;;\nesac\n`,
  );
  const defaults = {
    "--masters": sandbox.url,
    "--control": "./control",
    "--out": "out",
    "--jobs": 20,
    "--rejoin-settle": 0,
    "--rounds": 1,
    "--settle": 200,
    "--elect-timeout": 5000,
  };
  return {
    ...sandbox,
    soak: (...flags) => sandbox.run(["soak", ...withDefaults(defaults, flags)]),
    startSoak: (...flags) => sandbox.start(["soak", ...withDefaults(defaults, flags)]),
    listCalls: () => sandbox.read("calls").match(/^\S+/gm),
    readResult: (directory = "out") => JSON.parse(sandbox.read(`${directory}/result.json`)),
    isHealthy: async () => (await sandbox.runScript("wait-healthy 5000")).code === 0,
  };
}
