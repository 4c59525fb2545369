/** Builds a binary for each kind of Linux into dist/release, with SHA256SUMS for `sha256sum -c`. */

import { hash } from "node:crypto";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { version } from "../package.json";
import { compile } from "./compile.ts";

const outputDirectory = "dist/release";
rmSync(outputDirectory, { recursive: true, force: true });

const checksumLines = ["linux-x64", "linux-arm64", "linux-x64-musl", "linux-arm64-musl"].map((platform) => {
  const name = `xce_test-${version}-${platform}`;
  compile("src/main.ts", `${outputDirectory}/${name}`, `--target=bun-${platform}`);
  const contents = readFileSync(`${outputDirectory}/${name}`);
  return `${hash("sha256", contents)}  ${name}\n`;
});
writeFileSync(`${outputDirectory}/SHA256SUMS`, checksumLines.join(""));
console.log(checksumLines.join("").trimEnd());
