import { describe, expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import {
  closeConnection,
  formatMasters,
  getUnusedAddress,
  noReply,
  replyWith,
  startFakeNode,
} from "../support/controller.ts";

const createClientSandbox = (...nodes) => createSandbox({ XCE_MASTERS: formatMasters(...nodes) });
const addJobs = (node, count) => Array.from({ length: count }, (_, index) => node.add(`0-0-${index + 1}-0`));

describe("with a correct node", () => {
  test("a job is submitted, listed, found and purged", async () => {
    const node = await startFakeNode();
    const script =
      "jobsub sleep -a  5\necho $jobid\njoblist\necho $jobcount\nexpect-job $jobid\nexpect-jobs 1\njobpurge\nexpect-jobs 0";
    const { code, out, err } = await createClientSandbox(node).runScript(script);
    const [{ id, ...request }] = node.requests;
    expect(request).toEqual({ seq: 1, scope: "xce-test", op: "submit", command: "sleep -a 5" });
    expect([code, err, node.sockets.length]).toEqual([0, "", 1]);
    expect(out.replace(/ +/g, " ")).toBe(
      `jobsubmit ok: JobId: ${id}\n${id}\nJobId State Command\n${id} pending sleep -a 5\n1\njobpurge ok: removed=1\n`,
    );
  });

  test.for([
    ["jobsub -a 3\nexpect-jobs 3\nexpect-job $jobid[1]\nexpect-job $jobid[3]", 0, /^$/],
    ["jobsub -a 3\nexpect-job $jobid[4]", 4, /job 0-0-\d+\[4\] is missing/],
    ["jobsub -a 2\nexpect-job $jobid", 4, /ID\[k\]/],
    ["jobsub -a 1\nexpect-job $jobid\nexpect-jobs 1", 0, /^$/],
    ["jobsub\nexpect-jobs 3", 4, /^stdin:2: expected 3, actual 1\n$/],
    ["set +e\n!false\nexpect-jobs 3\nbogus", 4, /expected 3/],
  ])("%j has status %i", async ([script, code, message]) => {
    expect(await createClientSandbox(await startFakeNode()).runScript(script)).toMatchObject({
      code,
      err: expect.stringMatching(message),
    });
  });

  test("ids are compared as numbers, in both directions", async () => {
    const node = await startFakeNode(replyWith("ok", { found: ["0-0-07"] }));
    expect(
      (await createClientSandbox(node).runScript("expect-job 0-0-7-0\nexpect-job 0-0-7\nexpect-job 0-0-007-0")).code,
    ).toBe(0);
  });

  test("client outranks --masters, which outranks XCE_MASTERS; choosing contacts nothing", async () => {
    const [first, second, third] = [await startFakeNode(), await startFakeNode(), await startFakeNode()];
    const script = `jobsub\nclient ${third.address}\nclient ${first.address}/own\njobsub\nclient\njobsub`;
    await createClientSandbox(third).runScript(script, "--masters", second.address);
    expect([first.jobs("own").size, second.jobs().size, third.sockets.length]).toEqual([1, 2, 0]);
  });

  test("an IPv6 master is reached", async () => {
    expect((await createClientSandbox(await startFakeNode(undefined, { host: "::1" })).runScript("jobsub")).code).toBe(
      0,
    );
  });

  test("a cluster's control characters are escaped", async () => {
    const node = await startFakeNode(({ op }) =>
      op === "submit" ? { status: "error", message: "a\x1b[2J\nb" } : undefined,
    );
    node.add("0-0-1-0", "x\x1b]0;title\x07\n0-0-2-0 \u009b");
    const { out, err } = await createClientSandbox(node).runScript("joblist\njobsub");
    expect(out).toContain("x\\x1b]0;title\\x07\\x0a0-0-2-0 \\x9b\n");
    expect(err).toContain("a\\x1b[2J\\x0ab\n");
  });

  test("a failed command changes no variable", async () => {
    const node = await startFakeNode(() => (node.requests.length > 2 ? { status: "error", message: "no" } : undefined));
    const { out } = await createClientSandbox(node).runScript(
      "set +e\njobsub\njoblist\njobsub\njoblist\necho $jobid $jobcount",
    );
    expect(out.split("\n").at(-2)).toBe(`${node.requests[0].id} 1`);
  });
});

describe("a node that misbehaves", () => {
  test.for([
    ["no-master", replyWith("no-master"), 3, "refused"],
    ["not-ready", replyWith("not-ready"), 3, "refused"],
    ["redirect", replyWith("redirect", { primary: "127.0.0.1:1" }), 3, "refused"],
    ["refused", replyWith("error", { message: "the queue is full" }), 1, "refused"],
    ["timeout", () => noReply, 3, "unknown"],
    ["no-master", (_, socket) => closeConnection(socket), 3, "unknown"],
    ["bad-reply", replyWith("ok", { id: "63-15--1-1015808" }), 3, "unknown"],
    ["bad-reply", replyWith("ok", { id: "0-0-1015808-0" }), 3, "unknown"],
    ["bad-reply", replyWith("ok"), 3, "unknown"],
    ["bad-reply", replyWith("redirect"), 3, "unknown"],
    ["bad-reply", replyWith("splendid"), 3, "unknown"],
    ["bad-reply", () => "HTTP/1.1 400 Bad Request\r\n", 3, "unknown"],
    ["bad-reply", () => "null\n", 3, "unknown"],
  ])("fails jobsub as %s (case %#)", async ([kind, handler, code, outcome]) => {
    const node = await startFakeNode(handler);
    const sandbox = createClientSandbox(node);
    const result = await sandbox.runScript("jobsub", "--timeout", 400, "--journal", "j");
    expect(result).toEqual({ code, out: "", err: expect.stringMatching(`^stdin:1: jobsubmit failed: ${kind}: `) });
    expect(result.err).not.toContain("1015808");
    expect(sandbox.read("j")).toMatch(new RegExp(`\t${outcome}\t.*\t${kind}\t-\t-\t-\t0\n$`));
    if (kind === "bad-reply" || kind === "refused") expect(node.requests).toHaveLength(1);
  });

  test.for([
    ["says nothing", () => noReply],
    ["has no primary", replyWith("no-master")],
    ["leaves out every field", replyWith("ok")],
    [
      "answers about other jobs",
      replyWith("ok", { found: ["0-0-5-0"], jobs: [{ id: "junk", state: "", command: "" }], total: "0" }),
    ],
  ])("and %s is never taken to have answered", async ([, handler]) => {
    const sandbox = createClientSandbox(await startFakeNode(handler));
    const { code, out, err } = await sandbox.runScript(
      "set +e\nexpect-jobs 0\nexpect-job 0-0-1-0\njoblist",
      "--timeout",
      200,
    );
    expect([code, out, err.match(/could not ask/g).length]).toEqual([3, "", 2]);
    expect(err).not.toContain("missing");
  });

  test("with an unknown seq is ignored", async () => {
    const node = await startFakeNode(
      (_, socket) => void socket.write('{"seq":999,"status":"error","message":"stray"}\n'),
    );
    expect((await createClientSandbox(node).runScript("jobsub\njobsub")).code).toBe(0);
  });

  test("with an endless line is cut off", async () => {
    const node = await startFakeNode((_, socket) => {
      const writeForever = () => socket.write("x".repeat(2 ** 20), (error) => error || writeForever());
      writeForever();
      return noReply;
    });
    expect((await createClientSandbox(node).runScript("jobsub", "--timeout", 60_000)).err).toMatch(
      /bad-reply: .*16 MiB/,
    );
  });
});

describe("a list", () => {
  const countJobs = async (sandbox, ...args) =>
    (await sandbox.runScript("joblist\necho $jobcount", ...args)).out.split("\n").at(-2);

  test("goes on past short and empty pages, with a timeout for each", async () => {
    const node = await startFakeNode(
      async ({ after }) => {
        await new Promise((resolve) => setTimeout(resolve, 150));
        return after === undefined ? { status: "ok", jobs: [], total: 20, next: "0" } : undefined;
      },
      { pageSize: 3 },
    );
    addJobs(node, 20);
    expect(await countJobs(createClientSandbox(node), "--timeout", 900)).toBe("20");
  });

  test("starts again on the node that takes over", async () => {
    const first = await startFakeNode(
      ({ after }, socket) => (after || first.requests.length > 1 ? closeConnection(socket) : undefined),
      { pageSize: 4 },
    );
    const second = await startFakeNode(undefined, { pageSize: 4 });
    addJobs(first, 10);
    for (const id of [...first.jobs().keys()].reverse()) second.add(id);
    const { out } = await createClientSandbox(first, second).runScript("joblist");
    expect(out.match(/^0-0-\S+/gm).sort()).toEqual([...first.jobs().keys()].sort());
  });

  const createJob = (number) => ({ id: `0-0-${number}-0`, state: "", command: "" });
  test.for([
    ["is cut off", ({ after }, socket) => (after ? closeConnection(socket) : undefined), /no-master/],
    ["ends early", replyWith("ok", { jobs: [createJob(1)], total: 9 }), /1 of 9/],
    ["repeats a cursor", replyWith("ok", { jobs: [], total: 9, next: "again" }), /never ends/],
    [
      "outgrows its total",
      ({ seq }) => ({ status: "ok", jobs: [createJob(seq)], total: 9, next: `${seq}` }),
      /more jobs than/,
    ],
    ["has empty pages for ever", ({ seq }) => ({ status: "ok", jobs: [], total: 9, next: `${seq}` }), /20000 pages/],
    ["is too long to hold", replyWith("ok", { jobs: [], total: 1e9, next: "on" }), /5000000 jobs/],
    ["repeats a job in place of another", replyWith("ok", { jobs: [createJob(1), createJob(1)], total: 2 }), /1 of 2/],
  ])("that %s is not printed in part", async ([, handler, message]) => {
    const node = await startFakeNode(handler, { pageSize: 4 });
    addJobs(node, 9);
    const result = await createClientSandbox(node).runScript("joblist", "--timeout", 1000);
    expect(result).toEqual({ code: 3, out: "", err: expect.stringMatching(message) });
  });
});

describe("failover", () => {
  test("passes a dead node, follows a redirect, and stays with the primary", async () => {
    const [startingNode, primary] = [await startFakeNode(replyWith("not-ready")), await startFakeNode()];
    const follower = await startFakeNode(replyWith("redirect", { primary: primary.address }));
    expect(
      (
        await createClientSandbox(await getUnusedAddress(), follower, startingNode, primary).runScript(
          "jobsub\njobsub\njobsub",
        )
      ).code,
    ).toBe(0);
    expect([follower, startingNode, primary].map(({ requests }) => requests.length)).toEqual([1, 0, 3]);
  });

  test("never follows a redirect to an address that the user did not name", async () => {
    const unlistedNode = await startFakeNode();
    const follower = await startFakeNode(replyWith("redirect", { primary: unlistedNode.address }));
    expect((await createClientSandbox(follower, await startFakeNode()).runScript("jobsub")).code).toBe(0);
    expect(unlistedNode.sockets).toEqual([]);
  });

  test("a silent node does not use up the time, and the second gets the same id", async () => {
    const nodes = [await startFakeNode(() => noReply), await startFakeNode()];
    expect((await createClientSandbox(...nodes).runScript("jobsub", "--timeout", 600_000)).code).toBe(0);
    expect(nodes[0].requests[0].id).toBe(nodes[1].requests[0].id);
  });

  test("a slow primary gets its answer through, and receives one request", async () => {
    const slow = await startFakeNode(() => new Promise((resolve) => setTimeout(resolve, 2000)));
    const follower = await startFakeNode(replyWith("redirect", { primary: slow.address }));
    expect((await createClientSandbox(slow, follower).runScript("jobsub")).code).toBe(0);
    expect(slow.requests).toHaveLength(1);
  });

  test("a purge is never left waiting at a silent node", async () => {
    const nodes = [await startFakeNode(() => noReply), await startFakeNode()];
    expect((await createClientSandbox(...nodes).runScript("jobpurge")).code).toBe(0);
    expect(nodes[0].requests.map(({ op }) => op)).not.toContain("purge");
  });

  test("two followers that name each other are not polled in a tight loop", async () => {
    const a = await startFakeNode(() => ({ status: "redirect", primary: b.address }));
    const b = await startFakeNode(replyWith("redirect", { primary: a.address }));
    expect((await createClientSandbox(a, b).runScript("jobsub", "--timeout", 500)).err).toContain("failed: redirect");
    expect(a.requests.length).toBeLessThan(25);
  });

  test.for([
    ["not-ready", [() => noReply, replyWith("not-ready"), replyWith("no-master")]],
    ["timeout", [replyWith("no-master"), () => noReply]],
  ])("reports %s as the error with the highest priority", async ([kind, handlers]) => {
    const nodes = await Promise.all(handlers.map((handler) => startFakeNode(handler)));
    expect(
      (await createClientSandbox(...nodes, await getUnusedAddress()).runScript("jobsub", "--timeout", 900)).err,
    ).toContain(`failed: ${kind}`);
  });

  test("a submit that no node received is refused, not unknown", async () => {
    const sandbox = createClientSandbox(await getUnusedAddress());
    await sandbox.runScript("jobsub", "--timeout", 100, "--journal", "j");
    expect(sandbox.read("j")).toMatch(/\trefused\t.*\tno-master\t-\t-\t-\t0\n$/);
  });
});

describe("members and the waits", () => {
  test("members has a row for every kind of node", async () => {
    const primary = await startFakeNode();
    const handlers = [
      replyWith("redirect", { primary: primary.address }),
      replyWith("not-ready"),
      replyWith("no-master"),
      () => noReply,
    ];
    const nodes = [
      primary,
      ...(await Promise.all(handlers.map((handler) => startFakeNode(handler)))),
      await getUnusedAddress(),
    ];
    const roles = ["primary", "follower", "starting", "starting", "down", "down"];
    const out = nodes.map((node, index) => `${index + 1} ${formatMasters(node)} ${roles[index]}\n`).join("");
    expect(await createClientSandbox(...nodes).runScript("members", "--timeout", 100)).toEqual({
      code: 0,
      out,
      err: "",
    });
  });

  test("wait-primary outlasts --timeout, and ends with the election", async () => {
    const node = await startFakeNode(() => (node.requests.length < 20 ? { status: "no-master" } : undefined));
    expect((await createClientSandbox(node).runScript("wait-primary", "--timeout", 50)).code).toBe(0);
    expect(node.requests).toHaveLength(20);
  });

  test("wait-primary asks again when its request gets no reply", async () => {
    const node = await startFakeNode(() => (node.requests.length === 1 ? noReply : undefined));
    expect((await createClientSandbox(node).runScript("wait-primary 10000")).code).toBe(0);
  });

  test.for(["wait-primary 300", "wait-healthy 300"])("%s gives up on a silent node", async (line) => {
    expect(
      (await createClientSandbox(await startFakeNode(() => noReply)).runScript(line, "--timeout", 600_000)).code,
    ).toBe(3);
  });

  test.for([
    ["down", () => getUnusedAddress(), /node 2 .* is down/],
    ["starting", () => startFakeNode(replyWith("not-ready")), /node 2 .* is starting/],
    ["a second primary", () => startFakeNode(), /2 nodes claim/],
    [
      "following another node",
      () => startFakeNode((_, __, self) => ({ status: "redirect", primary: self.address })),
      /still follows/,
    ],
  ])("wait-healthy names a node that is %s", async ([, other, message]) => {
    const result = await createClientSandbox(await startFakeNode(), await other()).runScript("wait-healthy 500");
    expect(result).toMatchObject({ code: 3, err: expect.stringMatching(message) });
  });

  test.for(["wait-primary 2000", "wait-healthy 2000"])("%s does not expire while it is suspended", async (line) => {
    let isElected = false;
    const node = await startFakeNode(() => (isElected ? undefined : { status: "no-master" }));
    const { child, done } = createClientSandbox(node).start();
    child.stdin.end(line);
    await expect.poll(() => node.requests.length, { timeout: 5000 }).toBeGreaterThan(0);
    child.kill("SIGSTOP");
    await new Promise((resolve) => setTimeout(resolve, 2200));
    child.kill("SIGCONT");
    const requestCount = node.requests.length;
    await expect.poll(() => node.requests.length, { timeout: 5000 }).toBeGreaterThan(requestCount + 2);
    isElected = true;
    expect((await done).code).toBe(0);
  });

  test("wait-healthy --hold is not satisfied by a cluster that flaps", async () => {
    const primary = await startFakeNode();
    const flapping = await startFakeNode(() =>
      flapping.requests.length % 4 ? { status: "redirect", primary: primary.address } : { status: "not-ready" },
    );
    const sandbox = createClientSandbox(primary, flapping);
    expect((await sandbox.runScript("wait-healthy 2000")).code).toBe(0);
    expect((await sandbox.runScript("wait-healthy 500 --hold 2000")).code).toBe(3);
  });
});
