import { readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { root } from "./binary.ts";

/** The blocks of a page under docs/ that are in this language. */
export const readCodeBlocks = (page, language) =>
  [...readFileSync(join(root, "docs", page), "utf8").matchAll(/^```(\w*)\n(.*?)^```$/gms)]
    .filter((match) => match[1] === language)
    .map((match) => match[2]);

/** Runs a command as a reader would, from a directory that has the examples. */
export function runDocumentedCommand(sandbox, command) {
  symlinkSync(join(root, "examples"), sandbox.getPath("examples"));
  return sandbox.runShell(command);
}
