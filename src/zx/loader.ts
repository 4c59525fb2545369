/** Loads a user's script on Bun or Deno. */

import { pathToFileURL } from "node:url";

type Modules = Record<string, object>;

function registerBunModules(path: string, modules: Modules, source?: string): void {
  Object.assign(Bun, { main: path });
  Bun.plugin({
    name: "built-in modules",
    setup(build) {
      if (source) build.module(path, () => ({ contents: source, loader: "ts" }));
      for (const [name, exports] of Object.entries(modules)) {
        build.module(name, () => ({ exports: { ...exports }, loader: "object" }));
      }
    },
  });
}

async function registerDenoModules(scriptUrl: string, modules: Modules, scriptSource?: string): Promise<void> {
  // Deno's hooks return source text, so each module is a stub that reads the real one from a global.
  Object.assign(globalThis, { [Symbol.for("xce-test modules")]: modules });
  const buildStub = (name: string): string =>
    `export const { ${Object.keys(modules[name] ?? {})} } = globalThis[Symbol.for("xce-test modules")]["${name}"];`;
  const { registerHooks, stripTypeScriptTypes } = await import("node:module");
  const prefix = "file:///built-in/";
  registerHooks({
    resolve(name, context, next) {
      if (scriptSource && name === scriptUrl) return { url: name, shortCircuit: true };
      return Object.hasOwn(modules, name) ? { url: prefix + name, shortCircuit: true } : next(name, context);
    },
    load(url, context, next) {
      if (url.startsWith(prefix))
        return { format: "module", source: buildStub(url.slice(prefix.length)), shortCircuit: true };
      if (scriptSource && url === scriptUrl)
        return {
          format: "module",
          source: stripTypeScriptTypes(scriptSource),
          shortCircuit: true,
        };
      const loaded = next(url, context);
      // Once a hook is registered, Deno would run a JSON file that a package requires as JavaScript.
      if (url.endsWith(".json")) return { ...loaded, format: "json" };
      if (url !== scriptUrl) return loaded;
      const source = String(loaded.source);
      const prelude = source.includes("import.meta.main")
        ? "import.meta.main = true;"
        : source.includes("require.main") && "require.main = module;";
      // The prelude adds no line, so that errors keep their line numbers.
      return prelude ? { ...loaded, source: prelude + source.replace(/^\ufeff?#!.*/, "") } : loaded;
    },
  });
}

/**
 * Runs `path` as the main module. It can import `modules` by name, on a machine that has no node_modules. With `source`,
 * the file need not exist, and `path` only decides where its packages are found.
 */
export async function importMainModule(path: string, modules: Modules, source?: string): Promise<void> {
  const url = pathToFileURL(path).href;
  if ("Bun" in globalThis) registerBunModules(path, modules, source);
  else await registerDenoModules(url, modules, source);
  await import("Bun" in globalThis && source ? path : url);
}
