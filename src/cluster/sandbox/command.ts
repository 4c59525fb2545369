import { defineCommand } from "citty";
import { serveCalls } from "../../platform/rpc.ts";
import { trapSignals } from "../../platform/signals.ts";
import { Status } from "../../platform/status.ts";
import { Supervisor } from "./supervisor.ts";

export const sandboxCommand = defineCommand({
  meta: { name: "xce_test sandbox", description: "Supervise a soak's sandbox (internal)", hidden: true },
  args: {},
  async run(): Promise<number> {
    const supervisor = new Supervisor();
    await Promise.race([new Promise(trapSignals), serveCalls(supervisor)]).finally(() => supervisor.dispose());
    return Status.ok;
  },
});
