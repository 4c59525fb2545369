import { defineCommand } from "citty";
import { Document, visit } from "yaml";
import { writeStdout } from "../platform/output.ts";
import { Status } from "../platform/status.ts";
import { wrapForTerminal } from "../platform/terminal.ts";
import { faultGroups, findFault } from "./catalog.ts";

function formatFaultList(): string {
  const lines = Object.entries(faultGroups).flatMap(([group, faults]) => [
    `${group}:`,
    ...Object.entries(faults).map(([name, { description }]) =>
      wrapForTerminal(`  ${name.padEnd(22)}${description}`, 24),
    ),
  ]);
  const footer =
    '--faults also takes a group, "all", and A+B for B while A is in place. For the steps of one: xce_test faults NAME';
  return [...lines, "", wrapForTerminal(footer, 0)].join("\n");
}

/** In the form of a cluster file's `faults`, with one step on each line. */
function formatFault(text: string): string {
  const { name, ...fault } = findFault(text);
  const document = new Document(
    { faults: { [`my-${name.replaceAll("+", "-and-")}`]: fault } },
    { aliasDuplicateObjects: false },
  );
  visit(document, {
    Map(key, node) {
      node.flow = typeof key === "number";
    },
  });
  return document.toString({ lineWidth: 0 }).trimEnd();
}

export const faultsCommand = defineCommand({
  meta: { name: "xce_test faults", description: "List the faults that soak --faults takes, or print the steps of one" },
  args: { name: { type: "positional", required: false, description: "A fault, or A+B" } },
  async run({ args }): Promise<number> {
    await writeStdout(args.name ? formatFault(args.name) : formatFaultList());
    return Status.ok;
  },
});
