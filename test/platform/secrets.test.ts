import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { findCredentials, findSettingCredentials } from "../../src/platform/credentials.ts";
import {
  createArgumentMasker,
  createMasker,
  formatProgramName,
  maskSecrets,
  registerCommandSecrets,
  registerSecrets,
  registerSecretVariables,
} from "../../src/platform/secrets.ts";
import { quoteShellWord, splitShellWords } from "../../src/platform/shell.ts";
import { escapeLines, formatLastLines } from "../../src/platform/text.ts";
import { createSandbox, root } from "../support/binary.ts";
import { forAll, forSome } from "../support/property.ts";

test.for([
  ["./adapter", "./adapter"],
  ["'/opt/adapter' hunter2", "/opt/adapter …"],
  ["PASSWORD='a b' USER=$USER ./adapter", "./adapter …"],
  ["env PASSWORD=hunter2 ./adapter", "env …"],
  ["A=1&&./adapter hunter2", "sh …"],
  ["PASSWORD=$(echo hunter2 ) ./adapter", "sh …"],
  ['PASSWORD="$(echo " hunter2 ")" ./adapter', "sh …"],
  ["PASSWORD='a hunter2", "sh …"],
])("`%s` is displayed as %s", ([command, expected]) => {
  expect(formatProgramName(command)).toBe(expected);
});

test.for([
  ["PGPASSWORD=first-1 psql", "first-1"],
  ["client --token 'second 2'", "second 2"],
  ['client --password="third\\$3"', "third$3"],
  ["sh -c 'client --api-key fourth-4'", "fourth-4"],
  ["client --url=redis://user:fifth%405@host", "fifth@5"],
  ["MYSQL_PWD=six'th-6' mysql", "sixth-6"],
])("the credential in `%s` is masked", ([command, secret]) => {
  registerCommandSecrets(command);
  expect(maskSecrets(`host: ${secret}.`)).toBe("host: [secret].");
});

/** Each takes a password, and returns a setting that holds it. */
const settingForms = {
  "a variable": (password) => ({ DB_PASSWORD: password }),
  "a key": (password) => ({ PRIVATE_KEY: password }),
  "a flag with =": (password) => ({ FLAGS: `--port=1 --password=${password} --verbose` }),
  "a flag with a space": (password) => ({ FLAGS: `--requirepass ${password} --port 1` }),
  "a quoted flag": (password) => ({ FLAGS: `--token ${quoteShellWord(password)} --port 1` }),
  "a Java property": (password) => ({ JAVA_OPTS: `-Dssl.keyStorePassword=${password}` }),
  "a URL": (password) => ({ UPSTREAM: `amqp://user:${encodeURIComponent(password)}@host/queue` }),
  "a query string": (password) => ({ UPSTREAM: `https://host/?a=1&token=${encodeURIComponent(password)}&b=2` }),
  "a connection string": (password) => ({ DSN: `host=a password=${password} dbname=b` }),
  "a line of redis.conf": (password) => ({ CONFIG: `port 1\nmasterauth ${password}\nsave 1 1` }),
  "a line of sentinel.conf": (password) => ({ CONFIG: `sentinel auth-pass main ${password}` }),
  "a line of YAML": (password) => ({ CONFIG: `user: a\npassword: ${password} and more\n` }),
  "a line of TOML": (password) => ({ CONFIG: `secret_id = ${JSON.stringify(password)}` }),
  JSON: (password) => ({ CONFIG: JSON.stringify({ user: "a", password }) }),
};

const outputEncoders = [
  (text) => text,
  quoteShellWord,
  (text) => JSON.stringify(text),
  encodeURIComponent,
  (text) => new URLSearchParams({ text }).toString(),
];

test.for(Object.keys(settingForms))(
  "a password in %s is masked in any two encodings of it and of the setting",
  (form) => {
    const punctuation = fc.string({ unit: fc.constantFrom(..."'\"\\$`&<>@/:;,=%+#é"), minLength: 1, maxLength: 3 });
    const encoder = fc.constantFrom(...outputEncoders);
    forSome(punctuation, encoder, encoder, (middle, encodeFirst, encodeSecond) => {
      const password = `zqa${middle}zqb`;
      const setting = settingForms[form](password);
      const maskText = createMasker(Object.entries(setting).flatMap(findSettingCredentials), "[secret]");
      expect(maskText(encodeSecond(encodeFirst(password)))).not.toContain("zq");
      expect(maskText(encodeFirst(Object.values(setting)[0]))).not.toContain("zq");
    });
  },
);

test.for([
  ["etcdctl --user root:hunter2 get a", "hunter2"],
  ["redis-cli -h a -a 'hunter 2' ping", "hunter 2"],
  ["mysql -uroot -phunter2", "hunter2"],
  ["curl -H 'Authorization: Bearer hunter2' host", "hunter2"],
  [`psql -c "create user a password 'hunter2'"`, "hunter2"],
  ["user default on >hunter2 ~* +@all", "hunter2"],
  ["printf 'port 1\\nrequirepass hunter2\\n'", "hunter2"],
  ["server --password \\\n  hunter2", "hunter2"],
  ["-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----", "hunter2\n"],
])("the credential in %j is found", ([text, credential]) => {
  expect(findCredentials(text)).toContain(credential);
});

test.for([
  "--client-cert-auth=true --auth-token-ttl 300 --password-file /run/password --no-auth --verbose",
  "--tls-key server.key --routing-key jobs --max-tokens 4096",
  "# The password for the replicas is in the environment",
  "redis://host:6379/0 https://host/a@b",
])("%j holds no credential", (text) => {
  expect(findCredentials(text)).toEqual([]);
});

// A credential is masked everywhere, so a common word in its place would garble the output.
test("the built-in clusters have no credential but RabbitMQ's cookie", () => {
  const names = readdirSync(join(root, "clusters")).filter((name) => name.endsWith(".yaml"));
  const values = names.flatMap((name) => findCredentials(readFileSync(join(root, "clusters", name), "utf8")));
  expect(new Set(values.filter((value) => value.length > 2))).toEqual(new Set(["sandbox-erlang-cookie"]));
});

test("a setting that a command or a variable uses as a credential is masked, whatever its name", () => {
  registerCommandSecrets('server --requirepass "$FIRST" --port "$THIRD"');
  registerSecretVariables({ PGPASSWORD: "{SECOND}" });
  registerSecretVariables({ FIRST: "value-1", SECOND: "value-2", THIRD: "value-3" });
  expect(maskSecrets("$FIRST value-1 value-2 value-3")).toBe("$FIRST [secret] [secret] value-3");
});

test("a credential in the environment is masked where an adapter prints it, also at the end of a cut message", async () => {
  const sandbox = createSandbox({ QUEUE_PASSWORD: "hunter2-first", QUEUE_URL: "amqp://a:hunter2-second@host" });
  sandbox.write("adapter", '#!/bin/sh\nprintf "%s %0365d %s" "$QUEUE_URL" 0 "$QUEUE_PASSWORD" >&2; exit 127');
  const { err } = await sandbox.runScript("joblist", "--masters", "exec:./adapter");
  expect(err).toContain("amqp://a:[secret]@host");
  expect(err).not.toContain("hunter");
});

test.for([[["soak", "DB_PASSWORD=hunter2"]], [["--masters", "postgres://host=a password=hunter2"]]])(
  "the usage error for %j does not repeat the password",
  async ([words]) => {
    const { code, err } = await createSandbox().run(words, "joblist");
    expect([code, err]).toEqual([2, expect.stringContaining("=[secret]")]);
  },
);

test("no file of a soak and none of its output has the credentials of its settings", async () => {
  const sandbox = createSandbox();
  sandbox.write(
    "cluster.yaml",
    `version: 1
url: "stdio:echo {FLAGS} {DB_PASSWORD} >&2; exit 127"
settings: { FLAGS: "", DB_PASSWORD: "" }
control: { kill: "true", start: "true" }
`,
  );
  const settings = ["--set", "DB_PASSWORD=it's-hunter2", "--set", "FLAGS=--requirepass hunter3"];
  const soak = await sandbox.run(["soak", "--cluster", "cluster.yaml", ...settings, "--out", "out"]);
  const json = await sandbox.run(["soak", "--cluster", "cluster.yaml", ...settings, "--json"]);
  const replay = await sandbox.run(["replay", "out"]);
  const files = readdirSync(sandbox.getPath("out")).filter((name) => name !== "plan.json");
  expect(files).toEqual(expect.arrayContaining(["result.json", "junit.xml", "report.html", "transcript.log"]));
  expect(JSON.parse(json.out).cluster.settings).toEqual({ FLAGS: "--requirepass [secret]", DB_PASSWORD: "[secret]" });
  const outputs = [soak, json, replay].map(({ out, err }) => out + err);
  for (const text of [...outputs, ...files.map((name) => sandbox.read(`out/${name}`))])
    expect(text).not.toContain("hunter");
});

test("a secret is masked in JSON, in a URL and across lines, and masking is idempotent", () => {
  registerSecrets(['se"ven/7', "line-one\nline-two", "secret"]);
  expect(maskSecrets(maskSecrets('se\\"ven/7 se%22ven%2F7'))).toBe("[secret] [secret]");
  expect(escapeLines("line-one\nline-two") + formatLastLines("line-one\nline-two")).not.toContain("line-");
});

test("an adapter's output keeps flag and script names, and loses the other arguments", () => {
  const maskArguments = createArgumentMasker("python3 adapter.py --user root:eighth -pninth KEY=tenth");
  expect(maskArguments("python3 adapter.py --user root:eighth -pninth KEY=tenth")).toBe(
    "python3 adapter.py --user [argument] -p[argument] KEY=[argument]",
  );
});

test("splitShellWords inverts quoteShellWord", () => {
  forAll(fc.array(fc.string()), (words) => {
    expect(splitShellWords(words.map(quoteShellWord).join(" "))).toEqual(words);
  });
});

test.for([
  ["exec:./adapter -a 'hun'ter2", "joblist"],
  ["exec:./adapter hunter2", "members"],
  ["exec:./absent hunter2", "jobsub"],
  ["exce:./adapter hunter2", "joblist"],
  ["exce:adapter hunter2", "joblist"],
])("the arguments of %s reach no output of %s", async ([url, command]) => {
  const sandbox = createSandbox();
  sandbox.write("adapter", '#!/bin/sh\n[ "$2" = members ] && echo "$@" && exit\necho "usage: $*" >&2; exit 127');
  const { code, out, err } = await sandbox.runScript(`client ${url}\n${command}\n`, "--json", "--journal", "j");
  const flagResult = await sandbox.runScript(command, "--masters", url);
  expect([code, flagResult.code]).not.toContain(0);
  expect(out + err + flagResult.err + (await sandbox.runShell("cat j")).out).not.toContain("hunter2");
});
