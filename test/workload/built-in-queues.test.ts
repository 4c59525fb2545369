import { mkdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { createSandbox, root } from "../support/binary.ts";

test("a queue whose library is missing is refused with the install command", async () => {
  const sandbox = createSandbox();
  const { code, err } = await sandbox.run(["soak", "--cluster", "pg-boss"]);
  expect([code, err]).toEqual([
    2,
    expect.stringMatching(/package pg-boss is not installed .*: npm install pg-boss pg/),
  ]);
});

test("a built-in adapter imports the library of a parent of the current directory", async () => {
  const sandbox = createSandbox({ HOSTS: "127.0.0.1" });
  for (const path of ["node_modules/amqplib", "application"]) mkdirSync(sandbox.getPath(path), { recursive: true });
  sandbox.write("node_modules/amqplib/package.json", '{ "name": "amqplib", "type": "module", "main": "index.js" }');
  sandbox.write("node_modules/amqplib/index.js", 'export const connect = () => Promise.reject(new Error("mine"));');
  const options = { cwd: sandbox.getPath("application") };
  const { out } = await sandbox.run(["zx", "built-in/rabbitmq.mjs"], '{"seq":1,"op":"purge"}\n', options);
  expect(JSON.parse(out)).toEqual({ seq: 1, status: "no-master", message: "mine" });
  expect((await sandbox.run(["cluster", "list"], "", options)).out).not.toContain("package amqplib");
});

test("cluster export writes a queue's two files, and overwrites nothing", async () => {
  const sandbox = createSandbox();
  const exportQueue = () => sandbox.run(["cluster", "export", "bullmq"]);
  expect(await exportQueue()).toMatchObject({ code: 0, out: "wrote bullmq.yaml and bullmq.mjs\n" });
  expect(sandbox.read("bullmq.yaml")).toContain("\nurl: stdio:xce_test zx bullmq.mjs\n");
  expect(sandbox.read("bullmq.mjs")).toBe(readFileSync(`${root}/clusters/bullmq.mjs`, "utf8"));
  sandbox.write("bullmq.yaml", "edited");
  expect(await exportQueue()).toMatchObject({ code: 2, err: expect.stringContaining("already exists") });
  expect(sandbox.read("bullmq.yaml")).toBe("edited");
});
