/** Finds the programs that a cluster file and the sandbox require. */

import { accessSync, constants, existsSync, globSync, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import type { ClusterFile } from "./schema.ts";

/** The caller's PATH, the file's `path` patterns with the highest version first, and the directories of daemons. */
export function getSearchPath(file?: ClusterFile): string {
  const patterns = file && "path" in file ? (file.path?.trim().split(":") ?? []) : [];
  const matches = patterns.flatMap((pattern) =>
    globSync(pattern).sort((a, b) => b.localeCompare(a, "en", { numeric: true })),
  );
  return [process.env.PATH || "/usr/local/bin:/usr/bin:/bin", ...matches, "/usr/sbin", "/sbin"].join(":");
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

export const isInstalled = (program: string, searchPath: string, directory = "."): boolean =>
  (program.includes("/") ? [""] : searchPath.split(":")).some((entry) =>
    isExecutable(resolve(directory, entry, program)),
  );

/** Whether an `import` in `directory` finds the package, which may be in the node_modules of any parent. */
function isPackageInstalled(name: string, directory: string): boolean {
  if (existsSync(join(directory, "node_modules", name, "package.json"))) return true;
  return dirname(directory) !== directory && isPackageInstalled(name, dirname(directory));
}

/** A sentence with the remedy for each missing program. `$NAME` in a program's name is a setting, and `npm:NAME` is a package. */
export function listMissingPrograms(file: ClusterFile, settings: Record<string, string>, directory: string): string[] {
  const searchPath = getSearchPath(file);
  const expandName = (template: string, values: Record<string, string>): string =>
    template.replace(/\$(\w+)/g, (reference, name) => values[name] ?? reference);
  return Object.entries(file.requires).flatMap(([template, installCommand]) => {
    const program = expandName(template, settings);
    const [, packageName] = /^npm:(.*)/.exec(program) ?? [];
    if (packageName) {
      if (isPackageInstalled(packageName, directory)) return [];
      return `the package ${packageName} is not installed in this directory; install it with: ${installCommand.trim()}`;
    }
    if (isInstalled(program, searchPath, directory)) return [];
    return program === expandName(template, file.settings)
      ? `${program} is not installed; install it with: ${installCommand.trim()}`
      : `${template} is "${program}", which is not an executable program; correct the setting`;
  });
}
