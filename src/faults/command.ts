import { defineCommand } from "citty";
import { writeStdout } from "../platform/output.ts";
import { Status } from "../platform/status.ts";
import { wrapForTerminal } from "../platform/terminal.ts";
import { faultGroups } from "./catalog.ts";

export const faultsCommand = defineCommand({
  meta: { name: "xce_test faults", description: "List the faults that soak --faults takes, by group" },
  args: {},
  async run(): Promise<number> {
    const lines = Object.entries(faultGroups).flatMap(([group, faults]) => [
      `${group}:`,
      ...faults.map(({ name, description }) => wrapForTerminal(`  ${name.padEnd(18)} ${description}`, 21)),
    ]);
    const footer = wrapForTerminal('--faults also takes a group, "all", and A+B for B while A is in place.', 0);
    await writeStdout([...lines, "", footer].join("\n"));
    return Status.ok;
  },
});
