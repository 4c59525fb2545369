import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import { formatMasters, startFakeNode } from "../support/controller.ts";
import { getEnding, getLastLine, startExternalCluster } from "../support/soak.ts";

test("a pass gives the control its four words, restarts nothing unasked, and purges only its own jobs", async () => {
  const sandbox = await startExternalCluster();
  await sandbox.runScript("jobsub");
  const primary = (await sandbox.getRoles()).indexOf("primary");
  expect(getEnding(await sandbox.soak())).toEqual([0, "PASS"]);
  const node = `${primary + 1} ${sandbox.url.slice(6).split(",")[primary].replace(":", " ")}`;
  expect(sandbox.read("calls")).toMatch(new RegExp(`^kill ${node}\nstart ${node}\n$`));
  expect(sandbox.readResult().notTested).toEqual(["cold-restart", "power-cut"]);
  const [, scope] = sandbox.read("out/journal-1.tsv").match(/scope=(\S+)/);
  expect((await sandbox.runScript(`expect-jobs 1\nclient ${sandbox.url}/${scope}\nexpect-jobs 0`)).code).toBe(0);
});

describe("no PASS is empty", () => {
  test.for(["kill-primary", "kill-follower", "cold-restart", "pause-primary", "isolate-primary", "power-cut"])(
    "a control that does nothing for %s is an ERROR",
    async (fault) => {
      const sandbox = await startExternalCluster("*) ;;");
      const result = await sandbox.soak("--faults", fault, "--elect-timeout", 1500);
      expect([...getEnding(result), result.out]).toEqual([1, "ERROR", expect.stringContaining("no effect")]);
    },
  );

  test("a cold restart that spares one node is an ERROR", async () => {
    const sandbox = await startExternalCluster('kill) [ $2 = 3 ] || xce_test cluster "$@" ;;');
    const result = await sandbox.soak("--faults", "cold-restart");
    expect([...getEnding(result), result.out]).toEqual([1, "ERROR", expect.stringContaining("no effect: node 3")]);
  });

  test.for([
    ["fails", 'kill) xce_test cluster "$@"; echo no route >&2; exit 9 ;;', /status 9: .*no route/],
    ["hangs", 'kill) xce_test cluster "$@"; sleep 600 ;;', /did not finish within/],
  ])("a control that %s is an ERROR, and is reverted", async ([, cases, message]) => {
    const sandbox = await startExternalCluster(cases);
    const result = await sandbox.soak("--rounds", 3, "--elect-timeout", 2000);
    expect([...getEnding(result), result.out]).toEqual([1, "ERROR", expect.stringMatching(message)]);
    expect([sandbox.listCalls(), await sandbox.isHealthy(), sandbox.listProcesses().length]).toEqual([
      ["kill", "start"],
      true,
      3,
    ]);
  });

  test.for([
    ["at once", 'kill) xce_test cluster "$@"; xce_test cluster start $2 ;;'],
    [
      "before any election",
      'kill) xce_test cluster "$@"; (sleep 1; xce_test cluster start $2) & ;;',
      "--defect",
      "no-election",
    ],
  ])("a victim that restarts by itself %s is INCONCLUSIVE", async ([, ...setup]) => {
    const result = await (await startExternalCluster(...setup)).soak();
    expect([...getEnding(result), result.out]).toEqual([
      3,
      "INCONCLUSIVE",
      expect.stringContaining("came back before"),
    ]);
  });

  test.for(["kill-follower", "cold-restart"])(
    "a victim of %s that is back in its role before the control returns is INCONCLUSIVE",
    async (fault) => {
      const restart = 'sleep 1; xce_test cluster start $2; echo "wait-healthy 9000" | xce_test';
      const sandbox = await startExternalCluster(`kill) xce_test cluster "$@"; ${restart} ;;`);
      const result = await sandbox.soak("--faults", fault, "--elect-timeout", 15_000);
      expect([...getEnding(result), result.out]).toEqual([
        3,
        "INCONCLUSIVE",
        expect.stringContaining("came back before"),
      ]);
    },
  );

  test("a cluster that is degraded at the start gets no fault", async () => {
    const sandbox = await startExternalCluster();
    await sandbox.cluster("kill", 2);
    const result = await sandbox.soak("--elect-timeout", 1000);
    expect([...getEnding(result), result.out]).toEqual([3, "INCONCLUSIVE", expect.stringMatching(/node 2 .* is down/)]);
    expect(sandbox.listCalls).toThrow(/ENOENT/);
  });

  test("a cluster that degrades between the health check and the injection gets no fault, and not blamed", async () => {
    const primary = await startFakeNode();
    const follower = await startFakeNode(() =>
      primary.requests.some(({ op }) => op === "submit")
        ? { status: "not-ready" }
        : { status: "redirect", primary: primary.address },
    );
    const flags = ["--control", "false", "--elect-timeout", 1000, "--jobs", 10];
    const result = await createSandbox().run(["soak", "--masters", formatMasters(primary, follower), ...flags]);
    expect([...getEnding(result), result.out]).toEqual([
      3,
      "INCONCLUSIVE",
      expect.stringContaining("nothing was injected"),
    ]);
  });

  test.for([
    ["refuses them", { status: "error", message: "the queue is full" }, /queue is full/],
    ["never gets to them", { status: "not-ready" }, /only 0 of 200/],
  ])("a cluster that takes no jobs because it %s gets no fault", async ([, reply, message]) => {
    const node = await startFakeNode(({ op }) => (op === "submit" ? reply : undefined));
    const sandbox = createSandbox();
    const result = await sandbox.run([
      "soak",
      "--masters",
      formatMasters(node),
      "--control",
      "touch injected",
      "--elect-timeout",
      3000,
    ]);
    expect([...getEnding(result), result.out]).toEqual([3, "INCONCLUSIVE", expect.stringMatching(message)]);
    expect(() => sandbox.read("injected")).toThrow(/ENOENT/);
  });

  /** Two fake nodes that follow the control's words. `onCheck` answers each list, and `onCount` each count. */
  async function soakFakes(onCheck, onCount = undefined) {
    const sandbox = createSandbox();
    sandbox.write("control", '#!/bin/sh\necho $1 >"state$2"; echo $1 >>calls\n');
    for (const node of [1, 2]) sandbox.write(`state${node}`, "start");
    const isDown = (node) => sandbox.read(`state${node}`).startsWith("kill");
    const primary = await startFakeNode((request, socket) => {
      if (isDown(1)) return void socket.destroy();
      if (request.limit === 0) return onCount?.(primary.buildDefaultReply(request), sandbox);
      return request.ids?.length || request.op === "list" ? onCheck(sandbox) : undefined;
    });
    const follower = await startFakeNode((_, socket) =>
      isDown(2) ? void socket.destroy() : { status: "redirect", primary: primary.address },
    );
    const flags = `--faults ${onCount ? "cold-restart" : "kill-follower"} --rounds 1 --jobs 10 --timeout 1000 --rejoin-settle 0 --settle 0`;
    return sandbox.run([
      "soak",
      "--masters",
      formatMasters(primary, follower),
      "--control",
      "./control",
      ...flags.split(" "),
    ]);
  }

  test("one bad reply to a wait is not taken for a cluster that stayed down", async () => {
    const node = await startFakeNode(() => (node.requests.length === 1 ? "garbage\n" : undefined));
    const sandbox = createSandbox();
    await sandbox.run(["soak", "--masters", formatMasters(node), "--control", "touch injected; false", "--jobs", 1]);
    expect(sandbox.read("injected")).toBe("");
  });

  test("a check that gets no answer is INCONCLUSIVE", async () => {
    expect(getEnding(await soakFakes(() => ({ status: "no-master" })))).toEqual([3, "INCONCLUSIVE"]);
  });

  const killChild = (sandbox, word) => {
    const findMatch = (pid) => (readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(word) ? [Number(pid)] : []);
    for (const pid of sandbox.listProcesses().flatMap(findMatch)) process.kill(pid, "SIGKILL");
  };

  test("a check that crashes is an ERROR", async () => {
    const result = await soakFakes((sandbox) => killChild(sandbox, "--detailed-exit-code"));
    expect([...getEnding(result), result.out]).toEqual([
      1,
      "ERROR",
      expect.stringContaining("crashed with status 137"),
    ]);
  });

  test("a load that crashes is an ERROR, and the fault is reverted", async () => {
    const sandbox = await startExternalCluster('kill) xce_test cluster "$@"; until [ -e go ]; do sleep 0.05; done ;;');
    const { done } = sandbox.startSoak();
    await expect.poll(sandbox.listCalls, { timeout: 20_000 }).toContain("kill");
    killChild(sandbox, "\0load\0");
    sandbox.write("go", "");
    expect([...getEnding(await done), await sandbox.isHealthy()]).toEqual([1, "ERROR", true]);
  });

  test.for([
    [1, 0, "PASS", /count grew/],
    [-1, 3, "INCONCLUSIVE", /count shrank/],
  ])("a count that changes by %i over the closing restart exits %i", async ([change, code, verdict, message]) => {
    const result = await soakFakes(
      () => undefined,
      (reply, sandbox) => ({
        ...reply,
        total: reply.total + (sandbox.read("calls").match(/kill/g).length > 2 ? change : 0),
      }),
    );
    expect([...getEnding(result), result.out]).toEqual([code, verdict, expect.stringMatching(message)]);
  });
});

test("one old job lost late in a run is found and named, and the jobs are kept", async () => {
  const sandbox = await startExternalCluster(
    'kill) xce_test cluster "$@"; [ $(grep -c kill calls) != 3 ] || xce_test zx delete-job.mjs ;;',
  );
  sandbox.write(
    "delete-job.mjs",
    `import { DatabaseSync } from "node:sqlite";
     const db = new DatabaseSync("cluster/jobs.db");
     db.exec("PRAGMA busy_timeout = 5000");
     const job = db.prepare("DELETE FROM jobs WHERE serial = 3 RETURNING CAST(number AS TEXT) AS number").get();
     fs.writeFileSync("deleted", "0-0-" + job.number + "-0\\n");`,
  );
  const result = await sandbox.soak("--rounds", 5);
  expect(getLastLine(result)).toMatch(/^DATA LOSS rounds=3 .* lost=1 /);
  expect(sandbox.read("out/lost.txt")).toBe(sandbox.read("deleted"));
  expect(result.out).toContain(sandbox.read("deleted").trim());
  expect(sandbox.read("out/report.html")).toContain("before the kill-primary of round 1");
  expect((await sandbox.runShell(result.out.match(/to delete them: (.*)/)[1])).out).toMatch(/removed=[1-9]/);
});

describe("a signal leaves every node started and no process of ours", () => {
  test.for([
    ["SIGINT", 130, "kill-primary", 'kill) xce_test cluster "$@"; touch now; sleep 600 ;;'],
    ["SIGTERM", 143, "cold-restart", 'kill) touch now; sleep 0.5; xce_test cluster "$@" ;;'],
    ["SIGQUIT", 131, "pause-primary", 'pause) xce_test cluster "$@"; touch now; sleep 1 ;;'],
    ["SIGHUP", 129, "pause-primary", 'pause) xce_test cluster "$@"; (sleep 0.3; touch now) & ;;'],
    ["SIGINT", 130, "kill-follower", 'start) touch now; sleep 3; xce_test cluster "$@" ;;'],
  ])("%s, giving %i, in %s", async ([signal, code, fault, cases]) => {
    const sandbox = await startExternalCluster(cases);
    const { child, done } = sandbox.startSoak("--faults", fault, "--elect-timeout", 30_000);
    await expect.poll(() => sandbox.read("now"), { timeout: 20_000, interval: 10 }).toBe("");
    child.kill(signal);
    setTimeout(() => child.kill(signal), 100);
    const result = await done;
    expect([result.code, getLastLine(result)]).toEqual([
      expect.toBeOneOf([code, signal]),
      expect.stringMatching(/^INCONCLUSIVE/),
    ]);
    expect([await sandbox.isHealthy(), sandbox.listProcesses().length]).toEqual([true, 3]);
    expect(sandbox.read("out/report.html")).toContain(`interrupted by ${signal}`);
  });
});

test("a reader of its output that goes away does not stop a soak", async () => {
  const sandbox = await startExternalCluster();
  const { child, done } = sandbox.startSoak();
  child.stdout.destroy();
  expect([(await done).code, await sandbox.isHealthy()]).toEqual([0, true]);
});

test("a credential in a control's output reaches no file", async () => {
  const sandbox = await startExternalCluster("kill) echo token is $NOMAD_TOKEN; exit 1 ;;");
  sandbox.env.NOMAD_TOKEN = "s3cr3t-t0ken";
  const { out, err } = await sandbox.soak();
  expect(out).toContain("token is [secret]");
  expect(out + err + (await sandbox.runShell("cat out/*")).out).not.toContain("s3cr3t");
});

test("--linger keeps a fault in place after it took effect", async () => {
  const sandbox = await startExternalCluster('kill|start) date +%s%3N >>times; exec xce_test cluster "$@" ;;');
  expect((await sandbox.soak("--faults", "kill-follower", "--linger", 2000)).code).toBe(0);
  const [killedAt, startedAt] = sandbox.read("times").split("\n").map(Number);
  expect(startedAt - killedAt).toBeGreaterThan(2000);
});
