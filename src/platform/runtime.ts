/** All that differs between the compiled binary, Bun and Deno. */

/** False when Bun or Deno runs the source. */
export const isCompiled: boolean = import.meta.url.includes("/$bunfs/");

function getSelfCommand(): [string, ...string[]] {
  if (isCompiled) return [process.execPath];
  const main = `${import.meta.dirname}/../main.ts`;
  return "Deno" in globalThis ? [process.execPath, "run", "-A", main] : [process.execPath, main];
}

/** The command that starts this program again. */
export const self = getSelfCommand();

/** A `fetch` that obeys no proxy variable. Only Bun has one, and it starts 5 ms sooner than `node:http`. */
export const directFetch =
  "Bun" in globalThis ? (url: string, init: RequestInit) => fetch(url, { ...init, proxy: false }) : undefined;
