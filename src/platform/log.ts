import { createConsola } from "consola/basic";

/** Diagnostics, on stderr. By default consola would use stdout, fold repeats and go quiet under TEST=1. */
export const log = createConsola({ level: 3, throttle: 0, stdout: process.stderr, stderr: process.stderr });

// A closed terminal must not stop a soak from reverting its fault.
process.stderr.on("error", () => {});
