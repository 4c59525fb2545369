import { expect, test } from "vitest";
import manifest from "../package.json";
import { dispatch } from "../src/cli/dispatch.ts";
import { parseDurationMs } from "../src/platform/values.ts";
import { createSandbox } from "./support/binary.ts";

test.for([
  ["--mastres h:1", /did you mean --masters/],
  ["-masters h:1", /did you mean --masters/],
  ["--no-check", /unknown flag/],
  ["--timeout", /needs a value/],
  ["--timeout --check", /needs a value/],
  ["--timeout soon", /an integer/],
  ["--timeout 1 --timeout 2", /--timeout is given twice/],
  ["--timeout= --check", /needs a value/],
  ["--timeout -5", /an integer/],
  ["-x", /unknown flag -x/],
  ["--mastres=h:1", /unknown flag --mastres; did you mean --masters/],
  ["--script a", /unknown flag --script/],
  ["-- --check", /cannot read the script --check/],
  ["--check=no", /takes no value/],
  ["--masters h", /HOST:PORT/],
  ["--masters etcd://root:hunter2@h:1", /^(?!.*hunter2).*no credentials/],
  ["missing.xce", /no such file/],
  [".", /directory/],
  ["a b", /unexpected argument "b"/],
  ["saok", /did you mean soak/],
  ["saok --rounds 2", /did you mean soak/],
  ["--rounds 2 soak", /soak must come first/],
  ["jobsub", /echo jobsub \| xce_test/],
  ["version", /did you mean --version/],
  ["load", /--journal is missing/],
  ["load --journal j --count 1 --duration 1", /not both/],
  ["load --journal j --concurrency 0", /from 1 to 1024/],
  ["cluster", /ACTION is missing/],
  ["cluster stauts", /did you mean status/],
  ["cluster kill", /needs a node/],
  ["cluster kill 4", /unknown node/],
  ["cluster kill 1 2", /one node/],
  ["cluster isolate 1", /cannot isolate/],
  ["cluster up --defect no-electon", /did you mean no-election/],
  ["controller --dir d --node 2 --masters h:1", /from 1 to 1/],
  ["soak --masters h:1", /come together/],
  ["soak --control true", /come together/],
  ["soak --masters h:1 --control true --defect no-rejoin", /cannot go with/],
  ["soak --rounds 0", /from 1/],
  ["soak --rounds 1 --duration 1", /not both/],
  ["soak --faults kill-primray", /did you mean kill-primary/],
  ["soak --faults kill-primary,isolate-primary", /cannot inject isolate-primary/],
  ["soak --faults power-cut", /cannot inject power-cut/],
  ["zx", /SCRIPT is missing/],
  ["zx missing.ts", /no such file/],
])("xce_test %s exits 2 and does nothing", async ([line, message]) => {
  const sandbox = createSandbox();
  expect(await sandbox.run(line.split(" "), "echo ran\n")).toEqual({
    code: 2,
    out: "",
    err: expect.stringMatching(message),
  });
  expect((await sandbox.runShell("ls")).out).toBe("");
});

test.for(["", "soak", "load", "zx", "cluster", "controller", "rollover", "faults", "replay", "report", "cleanup"])(
  "xce_test %s --help is plain text",
  async (name) => {
    const { code, out } = await createSandbox().run([name, "--help"].filter(Boolean));
    expect([code, out]).toEqual([0, expect.stringContaining(`USAGE xce_test ${name}`)]);
    expect(out).not.toContain("\x1b");
  },
);

test("help SUBCOMMAND is that subcommand's help", async () => {
  const sandbox = createSandbox();
  expect(await sandbox.run(["help", "soak"])).toEqual(await sandbox.run(["soak", "--help"]));
});

test("a `multiple` flag or positional collects its values, and a hidden subcommand is not suggested", async () => {
  const args = { dirs: { type: "positional", multiple: true }, set: { type: "string", multiple: true } };
  const command = { meta: { name: "secret", hidden: true }, args, run: ({ args }) => [args.dirs, args.set] };
  const runLine = (line) => dispatch(line.split(" "), { secret: async () => command });
  expect(await runLine("secret a --set A=1 b --set=B=2")).toEqual([
    ["a", "b"],
    ["A=1", "B=2"],
  ]);
  expect(await runLine("secret a")).toEqual([["a"], []]);
  await expect(runLine("secret")).rejects.toThrow("DIRS is missing");
  await expect(runLine("secrte")).rejects.toThrow("cannot read the script secrte");
});

test("a duration is seconds unless it has a unit", () => {
  const durations = ["0.5", ".25s", "90s", "10m", "2h"].map((text) => parseDurationMs("--duration", text));
  expect(durations).toEqual([500, 250, 90_000, 600_000, 7_200_000]);
  for (const text of ["", "0", "-1", "1e3", "5ms", "1 s", "m", "600h"])
    expect(() => parseDurationMs("--duration", text)).toThrow("--duration must be a duration");
});

test("--version is the package's", async () => {
  expect((await createSandbox().run(["--version"])).out).toBe(`${manifest.version}\n`);
});

test("the working directory's .env and bunfig.toml are not obeyed", async () => {
  const sandbox = createSandbox();
  sandbox.write(".env", "PLANTED=yes\n");
  sandbox.write("preload.ts", "console.log('preloaded')");
  sandbox.write("bunfig.toml", 'preload = ["./preload.ts"]');
  expect((await sandbox.runScript("!echo [$PLANTED]")).out).toBe("[]\n");
});
