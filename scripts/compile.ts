import { execFileSync } from "node:child_process";

const flags = [
  "--compile",
  "--minify",
  "--splitting",
  // Leaves out the parts of Bun that only a build tool needs, which is nearly half of it.
  "--trim",
  // Bytecode is only valid with the ESM format; Bun writes a broken binary without it.
  "--bytecode",
  "--format=esm",
  // Otherwise the binary obeys the .env and bunfig.toml of its working directory.
  "--no-compile-autoload-dotenv",
  "--no-compile-autoload-bunfig",
  // Without this, a package that a zx script imports is resolved with no regard to its `main` and `exports`.
  "--compile-autoload-package-json",
];

/** Builds one executable. The product, its releases and the benchmark's floors all get the same flags. */
export function compile(entry: string, outfile: string, ...extraFlags: string[]): void {
  execFileSync(process.execPath, ["build", ...flags, ...extraFlags, entry, "--outfile", outfile], {
    stdio: ["ignore", "ignore", "inherit"],
  });
}
