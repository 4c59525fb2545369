import { readdirSync, readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { createCluster } from "../../src/cluster/create.ts";
import { readClusterDefinition } from "../../src/cluster/definition.ts";
import { parseClusterFile } from "../../src/cluster/file.ts";
import { expandUrl } from "../../src/cluster/template.ts";
import { maskSecrets } from "../../src/platform/secrets.ts";
import { createSandbox, root } from "../support/binary.ts";

const header = "version: 1\nurl: xce://{hosts:7411}\n";
const minimal = `${header}processes:\n  server: exec sleep 5\n`;
const external = "version: 1\nurl: xce://db1:7411\n";
const define = (text) => ({ name: "c.yaml", text, directory: "/" });
const parse = (text) => parseClusterFile(define(text));
const usageError = (message) => expect.objectContaining({ status: 2, message: expect.stringContaining(message) });

test("settings keep the text that was typed", () => {
  const { settings, nodes } = parse(`${minimal}settings:\n  A: no\n  B: 3.10\n  C: 010\n  D:\n  E: null\n`);
  expect({ settings, nodes }).toEqual({ settings: { A: "no", B: "3.10", C: "010", D: "", E: "null" }, nodes: 3 });
});

test("a BOM, CRLF and blank lines change nothing", () => {
  const text = readFileSync(`${root}/clusters/redis.yaml`, "utf8");
  expect(parse(`\ufeff\n${text}\n\n`.replaceAll("\n", "\r\n"))).toEqual(parse(text));
});

test.each([
  ["", "1: the file must be a mapping"],
  ["- a\n", "1: the file must be a mapping"],
  [header, "1: processes is required"],
  [
    `${header}proceses: { a: b }\n`,
    "3: proceses is not a known key in a file without ssh or control; did you mean processes?",
  ],
  [`${minimal}serverversion: x\n`, "did you mean serverVersion?"],
  [minimal.replace("version: 1\n", ""), "1: version is required; add version: 1"],
  [minimal.replace("{hosts:7411}", "{host:7411}"), "2: url: the nodes get their addresses at start"],
  [minimal.replace("{hosts:7411}", "$HOSTS:7411"), "2: url: the nodes get their addresses at start"],
  [minimal.replace("{hosts:7411}", "{hosts}"), "2: url: the nodes get their addresses at start"],
  [minimal.replace("xce://{hosts:7411}", "stdoi:./adapter a"), '2: url: unknown URL scheme "stdoi"'],
  [minimal.replace("1", "2"), "1: version must be 1"],
  [`${minimal}nodes: 10\n`, "5: nodes must be an integer from 1 to 9"],
  ["version: 1\nextends: reddis\n", "2: extends: it must name a built-in cluster; did you mean redis?"],
  ["version: 1\nextends: constructor\n", "2: extends: it must name a built-in cluster; use one of"],
  ["version: 1\nextends: [redis]\n", "2: extends: it must name a built-in cluster"],
  ["version: 1\nextends: redis\nsettings: [a]\n", "3: settings must be a mapping"],
  [`${minimal}startTimeout: 5m\n`, "5: startTimeout must be a number of milliseconds from 1 to 3600000"],
  [`${minimal}startTimeout: 3600001\n`, "5: startTimeout must be a number of milliseconds"],
  [`${minimal}writable: /var/cache\n`, "5: writable must be a list of paths"],
  [`${minimal}maintenance:\n  ../a: b\n`, "6: maintenance.../a must be named"],
  [`${minimal}variants:\n  small: A=1\n`, "6: variants.small must be a mapping"],
  [`${minimal}variants:\n  small:\n    SIZE: 1\n`, "7: variants.small.SIZE is not a setting"],
  [`${header}processes: {}\n`, "3: processes must name at least one process"],
  [`${header}processes: [a]\n`, "3: processes must be a mapping"],
  [`${header}processes:\n  a: [sleep, 5]\n`, "4: processes.a must be text"],
  [`${header}processes:\n  a:\n`, "4: processes.a must not be empty"],
  [`${header}processes:\n  ../a: b\n`, "4: processes.../a must be named"],
  [`${minimal}  setup: b\n`, "5: processes.setup is reserved"],
  [`${header}processes:\n\ta: b\n`, "4: a tab indents this line"],
  [`${header}processes:\n  a: !b c\n`, "4: invalid YAML"],
  [`${header}processes:\n  a: *b\n`, "4: a YAML alias is undefined"],
  [`${minimal}init: sleep\u00a05\n`, "5: this line has a no-break space"],
  [`${minimal}url: x\n`, "5: this key is given twice"],
  [`${minimal}---\na: b\n`, "5: a second document"],
  [`${minimal}settings:\n  HOST: a\n`, "6: settings.HOST is a reserved variable"],
  [`${minimal}settings:\n  fsync: a\n`, "6: settings.fsync must be named with capital letters"],
  [`${minimal}env:\n  A: "{B}"\n`, "6: env.A: {B} is not a setting"],
  [
    `${minimal}env: { A: "{PROT}" }\nsettings: { PORTS: a, PROTO: b }\n`,
    "{PROT} is not a setting; did you mean PROTO?",
  ],
  [`${minimal}supervised: true\n`, "5: supervised is not a known key in a file without ssh or control"],
  [minimal.replace("xce:", "etdc:"), '2: url: unknown URL scheme "etdc"; did you mean etcd?'],
  [minimal.replace("{hosts:7411}", "127.0.0.1:7411"), "2: url: the nodes get their addresses at start"],
  [minimal.replace("{hosts:7411}", "{hosts:7411},db1:7411"), "2: url: the nodes get their addresses at start"],
  [`${header}control: { kill: a, start: b }\n`, "2: url: {hosts:7411} needs processes"],
  [`${external}control:\n  kil: a\n`, "4: control.kil is not a known key; did you mean kill?"],
  [`${external}ssh:\n  pid: a\n`, "3: ssh.start is required"],
  [`${external}ssh:\n  command: ssh\n`, "3: ssh.pid is required"],
  [`${external}control: { kill: a }\nsupervised: maybe\n`, "4: supervised must be true or false"],
])("%j is refused at line %s", (text, message) => {
  expect(() => parse(text)).toThrow(usageError(/^\d/.test(message) ? `c.yaml:${message}` : message));
});

test("extends merges the entries of a mapping, and replaces any other value", () => {
  const base = parseClusterFile(readClusterDefinition("redis"));
  const text =
    "version: 1\nextends: redis\nurl: stdio:./a\nnodes: 1\nsettings: { WAIT: 1, A: b }\nprocesses: { more: c }";
  const file = parse(text);
  expect(file).toMatchObject({ url: "stdio:./a", baseUrl: base.url, nodes: 1, setup: base.setup });
  expect(file.settings).toEqual({ ...base.settings, WAIT: "1", A: "b" });
  expect(Object.keys(file.processes)).toEqual(["redis", "sentinel", "more"]);
});

test("a saved definition keeps the text of its base, which takes precedence over the built-in one", () => {
  const sandbox = createSandbox();
  sandbox.write("c.yaml", "\ufeffversion: 1\r\nextends: etcd\r\n");
  const saved = JSON.parse(JSON.stringify(readClusterDefinition(sandbox.getPath("c.yaml"))));
  expect(saved.bases).toEqual({ etcd: readFileSync(`${root}/clusters/etcd.yaml`, "utf8") });
  const bases = { etcd: "extends: older\nnodes: 2", older: minimal };
  expect(parseClusterFile({ ...saved, bases })).toMatchObject({ nodes: 2, processes: { server: "exec sleep 5" } });
});

test("a damaged file is parsed, or refused with a line number", () => {
  const text = readFileSync(`${root}/clusters/etcd.yaml`, "utf8");
  const insertion = fc.string({ unit: fc.constantFrom(..."\n\t :-[]{}*&!|>'\"#%?a1"), maxLength: 4 });
  let refusalCount = 0;
  const property = fc.property(fc.nat(text.length), fc.nat(20), insertion, (index, length, inserted) => {
    try {
      parse(text.slice(0, index) + inserted + text.slice(index + length));
    } catch (error) {
      refusalCount++;
      expect(error).toMatchObject({ status: 2, message: expect.stringMatching(/^c\.yaml:\d+: \S/) });
    }
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
  expect(refusalCount).toBeGreaterThan(50);
});

test("a setting is one shell word in an adapter's URL, and the shell's braces are left alone", () => {
  // biome-ignore lint/suspicious/noTemplateCurlyInString: it is a shell variable.
  const shellText = "${HOME} '{print}'";
  const url = expandUrl(`stdio:./a {hosts:1} {A} ${shellText}`, { hosts: ["h", "i"], variables: { A: "x; y" } });
  expect(url.masters).toEqual([`./a h:1,i:1 'x; y' ${shellText}`]);
});

test("credentials in settings, env and commands are masked", async () => {
  const text = `${minimal}  b: run --password hunter-1\nenv: { API_TOKEN: hunter-2 }\nsettings: { DB_PASSWORD: "" }\n`;
  await createCluster(define(text), { settings: { DB_PASSWORD: "hunter-3" } });
  expect(maskSecrets("hunter-1 hunter-2 hunter-3 sleep")).toBe("[secret] [secret] [secret] sleep");
});

test.each([
  [{ settings: { PROGRAN: "sh" } }, "has no setting PROGRAN; did you mean PROGRAM?"],
  [{ settings: {} }, "xce-absent is not installed; install it with: apt install absent"],
  [{ settings: { PROGRAM: "/etc/passwd" } }, '$PROGRAM is "/etc/passwd", which is not an executable program'],
  [{ settings: { PROGRAM: "sh" }, nodeCount: 10 }, "from 1 to 9"],
  [{ settings: { PROGRAM: "sh" }, isSupervised: true }, "--supervised is for a cluster that already runs"],
])("the options %j are refused", async (options, message) => {
  const text = `${minimal}requires: { $PROGRAM: apt install absent }\nsettings: { PROGRAM: xce-absent }\n`;
  await expect(createCluster(define(text), options)).rejects.toEqual(usageError(message));
});

test("a file with ssh or control builds that driver", async () => {
  const create = (text, options) => createCluster(define(external + text), { settings: {}, ...options });
  expect(await create("ssh: { pid: a }", { isSupervised: true })).toMatchObject({ driver: "ssh", isSupervised: true });
  const cluster = await create("control: { kill: a, start: b }");
  expect([cluster.driver, cluster.getUnsupportedReason("kill")]).toEqual(["control", undefined]);
  expect(cluster.getUnsupportedReason("pause")).toContain("control.pause");
  await expect(create("control: { kill: a }", { nodeCount: 3 })).rejects.toEqual(usageError("already runs"));
});

test.for(["ssh: { pid: a, start: b }", "control: { kill: a }"])(
  "with %s, an adapter gets the settings",
  async (keys) => {
    const text = `version: 1\nurl: stdio:true\nsettings: { RELEASE: old }\nenv: { MODE: test }\n${keys}`;
    const cluster = await createCluster({ name: "c.yaml", text, directory: "." }, { settings: { RELEASE: "new" } });
    expect((await cluster.start({})).environment).toEqual({ RELEASE: "new", MODE: "test" });
  },
);

test("cluster list and cluster show cover every file in clusters/", async () => {
  const sandbox = createSandbox();
  const names = readdirSync(`${root}/clusters`)
    .filter((name) => name.endsWith(".yaml"))
    .map((name) => name.replace(".yaml", ""));
  const { out } = await sandbox.run(["cluster", "list"], "", { env: { ...sandbox.env, PATH: "/absent" } });
  expect(out.match(/^[\w-]+/gm)).toEqual(names.sort());
  expect(out).toMatch(/^etcd +missing .*\n +etcd is not installed; install it with: apt install etcd-server$/m);
  expect((await sandbox.run(["cluster", "show", "etcd"])).out).toBe(readFileSync(`${root}/clusters/etcd.yaml`, "utf8"));
  expect(await sandbox.run(["cluster", "show", "etdc"])).toMatchObject({
    code: 2,
    err: expect.stringMatching(/mean etcd/),
  });
});

test.each(
  [
    ["etdc", undefined, "neither a built-in cluster nor a file; did you mean etcd?"],
    ["/dev/zero", undefined, "not a regular file"],
    ["large.yaml", "#".repeat(65_537), "limit of 64 KiB"],
    ["utf16.yaml", Buffer.from(minimal, "utf16le"), "not UTF-8"],
  ].map(([name, content, message]) => ({ name, content, message })),
)("--cluster $name is refused", async ({ name, content, message }) => {
  const sandbox = createSandbox();
  if (content) sandbox.write(name, content);
  expect(await sandbox.run(["soak", "--cluster", name])).toMatchObject({
    code: 2,
    err: expect.stringContaining(message),
  });
});

test.for([
  ["lst", "did you mean list?"],
  ["enumerate", "use one of list, show, export, shell, up, down, status, kill, start, pause, resume"],
])("cluster %s is refused with the actions", async ([action, remedy]) => {
  const { code, err } = await createSandbox().run(["cluster", action]);
  expect([code, err]).toEqual([2, `xce_test: unknown action "${action}"; ${remedy}\n`]);
});

test("cluster up with a cluster's name suggests soak --cluster", async () => {
  const { code, err } = await createSandbox().run(["cluster", "up", "etcd"]);
  expect([code, err]).toEqual([2, expect.stringContaining("run xce_test soak --cluster NAME")]);
});
