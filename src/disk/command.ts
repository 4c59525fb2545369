/** `xce_test disk`, the process that serves the file system. Only `mountDisks` starts it. */

import { spawnSync } from "node:child_process";
import { openSync } from "node:fs";
import { defineCommand } from "citty";
import { formatLastLines } from "../platform/text.ts";
import { FuseDevice } from "./fuse-protocol.ts";
import { DiskServer } from "./server.ts";

/** With `default_permissions`, each open also refreshes invalidated attributes, so O_APPEND never uses a stale size. */
const mountOptions = "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions";

export const diskCommand = defineCommand({
  meta: { name: "xce_test disk", description: "Serve the sandbox's fault-injecting file system", hidden: true },
  args: {
    root: { type: "string", required: true, description: "The directory to mount on" },
    storage: { type: "string", required: true, description: "The directory for the files' contents" },
    volumes: { type: "positional", multiple: true, description: "SHARED_DIR, then each node's DATA_DIR" },
  },
  run({ args }): Promise<never> {
    const descriptor = openSync("/dev/fuse", "r+");
    const server = new DiskServer(new FuseDevice(descriptor), args.storage, args.volumes as unknown as string[]);
    const mount = spawnSync("mount", ["-icn", "-t", "fuse", "-o", mountOptions, "xce_test", args.root], {
      // Deno's spawnSync passes a descriptor only above stderr.
      stdio: ["ignore", "ignore", "pipe", descriptor],
      encoding: "utf8",
    });
    if (mount.status !== 0) throw mount.error ?? new Error(formatLastLines(mount.stderr));
    return server.serveRequests();
  },
});
