import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import { formatMasters, getUnusedAddress, noReply, replyWith, startFakeNode } from "../support/controller.ts";

const header = "# xce-journal 1 scope=xce-test\n";
const formatAcks = (...numbers) =>
  numbers.map((number) => `0-0-${number}-0\tacked\t1799093000123.4\t1799093000125.9\n`).join("");
const getAckedIds = (text) => [...text.matchAll(/^(\S+)\tacked\t/gm)].map(([, id]) => id).sort();

async function setUp(journal, handler = undefined) {
  const node = await startFakeNode(handler);
  const sandbox = createSandbox({ XCE_MASTERS: formatMasters(node) });
  if (journal !== undefined) sandbox.write("j", journal);
  return { node, sandbox };
}

describe("expect-acked", () => {
  test("opens a version 1 journal", async () => {
    const rest =
      "0-0-2-0\tunknown\t1.0\t2.0\ttimeout\n0-0-3-0\trefused\t1.0\t2.0\tno-master\n0-0-4[1]\tacked\t1.0\t2.0\n0-0-5-0\tacked\t1.0\t2";
    const { node, sandbox } = await setUp(`${header}${formatAcks(9)}# purged\n${formatAcks(1)}${rest}`);
    for (const id of ["0-0-1-0", "0-0-4[1]"]) node.add(id);
    expect(await sandbox.runScript("expect-acked j")).toEqual({
      code: 0,
      out: "expect-acked ok: checked=2 lagged=0\n",
      err: "",
    });
  });

  test("shows 20 lost jobs and writes them all, from several journals", async () => {
    const numbers = Array.from({ length: 25_000 }, (_, index) => index + 1);
    const { node, sandbox } = await setUp(header + formatAcks(...numbers.slice(0, -1)));
    sandbox.write("k", header + formatAcks(25_000));
    for (const number of numbers) if (number % 1000) node.add(`0-0-${number}-0`);
    const { code, out, err } = await sandbox.runScript("expect-acked --lost lost j k");
    expect([code, out, err.match(/0-0-/g).length]).toEqual([4, "", 20]);
    expect(err).toContain("25 of 25000");
    expect(sandbox.read("lost")).toBe(numbers.flatMap((number) => (number % 1000 ? [] : `0-0-${number}-0\n`)).join(""));
    expect(Math.max(...node.requests.map(({ ids }) => ids.length))).toBeLessThanOrEqual(10_000);
  });

  test("counts a job that appears late as lag", async () => {
    const { node, sandbox } = await setUp(
      header + formatAcks(1),
      () => void (node.requests.length === 3 && node.add("0-0-1-0")),
    );
    expect((await sandbox.runScript("expect-acked --settle 50000 j")).out).toContain("lagged=1");
  });

  test("calls a job lost only after two answers --settle apart", async () => {
    const times = [];
    const { sandbox } = await setUp(header + formatAcks(1), () => void times.push(performance.now()));
    expect((await sandbox.runScript("expect-acked --settle 600 j")).code).toBe(4);
    expect(times.at(-1) - times[0]).toBeGreaterThanOrEqual(600);
  });

  test.for([0, 300])("a cluster that goes away after one answer has not lost the job (settle %i)", async (settle) => {
    const { node, sandbox } = await setUp(header + formatAcks(1), () =>
      node.requests.length > 1 ? { status: "no-master" } : undefined,
    );
    const { code, err } = await sandbox.runScript(`expect-acked --settle ${settle} --lost lost j`, "--timeout", 100);
    expect([code, err, (await sandbox.runShell("ls")).out]).toEqual([
      3,
      expect.stringContaining("could not ask"),
      "j\n",
    ]);
  });

  test.for([
    ["with nothing acknowledged", `${header}0-0-1-0\tunknown\t1\t2\ttimeout\n`, 3, /no acknowledged job/],
    ["of another scope", `# xce-journal 1 scope=other\n${formatAcks(1)}`, 2, /"other".*"xce-test"/],
    ["of another namespace", `# xce-journal 1 scope=xce-test namespace=team\n${formatAcks(1)}`, 2, /"team".*"default"/],
    ["of a later version", `# xce-journal 4 scope=xce-test\n${formatAcks(1)}`, 1, /j:1: .*version 4/],
    ["with a bad line", `${header}${formatAcks(1)}0-0-2-0\tmaybe\t1\t2\n`, 1, /j:3: /],
    ["with no header", formatAcks(1), 1, /not a journal/],
    ["that is empty", "", 1, /not a journal/],
    ["with an endless line", header + "x".repeat(3 * 2 ** 20), 1, /j:2: .*1 MiB/],
    ["in UTF-16", Buffer.from(header + formatAcks(1), "utf16le"), 1, /UTF-8/],
    ["that is not there", undefined, 1, /cannot read the journal j/],
  ])("a journal %s is neither a pass nor a loss", async ([, journal, code, message]) => {
    const { sandbox } = await setUp(journal);
    expect(await sandbox.runScript("expect-acked j")).toEqual({ code, out: "", err: expect.stringMatching(message) });
  });

  test("a torn last line may hold anything", async () => {
    const { node, sandbox } = await setUp(`${header}${formatAcks(1)}0-0-\0\0\0`);
    node.add("0-0-1-0");
    expect((await sandbox.runScript("expect-acked j")).code).toBe(0);
  });

  test.for([
    ["a lost job", formatAcks(1, 2), 4, /1 of 2 .*\n *0-0-2-0/],
    ["a purge", `${formatAcks(1, 2)}# purged`, 3, /no acknowledged job/],
  ])("%s on a complete last line counts without its newline", async ([, body, code, message]) => {
    const { node, sandbox } = await setUp(header + body.trimEnd());
    node.add("0-0-1-0");
    expect(await sandbox.runScript("expect-acked j")).toEqual({ code, out: "", err: expect.stringMatching(message) });
  });

  test("--lost never overwrites a journal", async () => {
    const { sandbox } = await setUp(header + formatAcks(1));
    expect((await sandbox.runScript("expect-acked --lost ./j j")).code).toBe(2);
    expect(sandbox.read("j")).toBe(header + formatAcks(1));
    sandbox.write("k", `\ufeff${header}`);
    expect((await sandbox.runScript("expect-acked --lost k j")).code).toBe(2);
    expect(sandbox.read("k")).toBe(`\ufeff${header}`);
  });

  test("a journal of another cluster is neither checked nor purged", async () => {
    const { sandbox } = await setUp();
    await sandbox.runScript("jobsub", "--journal", "j");
    const [journal, other] = [sandbox.read("j"), await startFakeNode()];
    for (const line of ["expect-acked j", "jobpurge"])
      expect((await sandbox.runScript(line, "--journal", "j", "--masters", other.address)).code).toBe(2);
    expect([sandbox.read("j"), other.requests]).toEqual([journal, []]);
  });
});

describe("--journal", () => {
  test("records jobs, an array as its elements, and a purge", async () => {
    const { node, sandbox } = await setUp();
    expect((await sandbox.runScript("jobsub -a 2\njobpurge\njobsub\nexpect-acked j", "--journal", "j")).out).toContain(
      "checked=1",
    );
    const times = `\tacked\t\\d{13}\\.\\d\t\\d{13}\\.\\d\t\t${node.address}\t-\t-\t[01]\n`;
    const header = `# xce-journal 3 scope=xce-test cluster=xce://${node.address}\n# ids \\d+\n`;
    expect(sandbox.read("j")).toMatch(
      new RegExp(`^${header}0-0-\\d+\\[1]${times}0-0-\\d+\\[2]${times}# purging\n# purged\n0-0-\\d+-0${times}$`),
    );
  });

  test.for([
    ["was refused is not recorded", replyWith("error", { message: "no" }), false],
    ["may have happened is recorded", () => noReply, true],
  ])("a purge that %s", async ([, reply, isRecorded]) => {
    const { sandbox } = await setUp(header + formatAcks(1), ({ op }) => (op === "purge" ? reply() : undefined));
    await sandbox.runScript("jobpurge", "--journal", "j", "--timeout", 300);
    expect(sandbox.read("j").includes("# purged")).toBe(isRecorded);
  });

  test("a purge that is killed leaves no job expected", async () => {
    const { node, sandbox } = await setUp(undefined, ({ op }) => (op === "purge" ? noReply : undefined));
    const { child, done } = sandbox.start(["--journal", "j"]);
    child.stdin.end("jobsub\njobpurge\n");
    await expect.poll(() => node.requests.at(-1)?.op, { timeout: 5000 }).toBe("purge");
    child.kill("SIGKILL");
    await done;
    node.jobs().clear();
    expect((await sandbox.runScript("expect-acked j")).err).toContain("no acknowledged job");
  });

  test("drops a torn line before it appends", async () => {
    const { sandbox } = await setUp(`${header}${formatAcks(1)}0-0-2-0\tack${"x".repeat(9000)}`);
    await sandbox.runScript("jobsub", "--journal", "j");
    expect(sandbox.read("j")).toMatch(new RegExp(`^${header}${formatAcks(1)}0-0-\\d{5,}-0\tacked\t[^\n]*\n$`));
  });

  test.for([formatAcks(2), "# purged\n"])("keeps a last line that lacks only its newline: %j", async (last) => {
    const { sandbox } = await setUp(header + formatAcks(1) + last.trimEnd());
    await sandbox.runScript("jobsub", "--journal", "j");
    expect(sandbox.read("j")).toMatch(new RegExp(`^${header}${formatAcks(1)}${last}0-0-\\d{5,}-0\tacked\t[^\n]*\n$`));
  });

  test.for([
    ["notes with no newline", 1],
    ["# xce-journal 1 scope=other\ntorn", 2],
  ])("leaves %j as it is, and submits nothing", async ([text, code]) => {
    const { node, sandbox } = await setUp(text);
    expect((await sandbox.runScript("jobsub", "--journal", "j")).code).toBe(code);
    expect((await sandbox.run(["load", "--journal", "j", "--count", 1])).code).toBe(code);
    expect([sandbox.read("j"), node.requests]).toEqual([text, []]);
  });
});

describe("load", () => {
  test("stops at its count, through an outage, with replies out of order", async () => {
    let [inFlightCount, maxInFlightCount] = [0, 0];
    const { node, sandbox } = await setUp(undefined, async ({ seq }) => {
      maxInFlightCount = Math.max(maxInFlightCount, ++inFlightCount);
      await new Promise((resolve) => setTimeout(resolve, seq % 5));
      inFlightCount--;
      return seq > 100 && seq < 400 ? { status: "no-master" } : undefined;
    });
    const { code, out } = await sandbox.run([
      "load",
      "--journal",
      "j",
      "--count",
      300,
      "--concurrency",
      8,
      "--timeout",
      200,
    ]);
    expect([code, out]).toEqual([
      0,
      expect.stringMatching(/^acked=300 refused=[1-9]\d* unknown=\d+ .*rate=\d+\/s p50=.* p99=/),
    ]);
    expect([...node.jobs().keys()]).toEqual(expect.arrayContaining(getAckedIds(sandbox.read("j"))));
    expect([getAckedIds(sandbox.read("j")).length, maxInFlightCount, node.sockets.length]).toEqual([300, 8, 1]);
  });

  test("stays under --rate, and ends after --duration", async () => {
    const { node, sandbox } = await setUp();
    expect((await sandbox.run(["load", "--journal", "j", "--duration", 1, "--rate", 100])).code).toBe(0);
    expect(node.jobs().size).toBeLessThanOrEqual(102);
  });

  test.for(["SIGINT", "SIGTERM"])("%s lets the submits in flight end", async (signal) => {
    const { node, sandbox } = await setUp(undefined, () => new Promise((resolve) => setTimeout(resolve, 200)));
    const { child, done } = sandbox.start(["load", "--journal", "j"]);
    await expect.poll(() => node.requests.length, { timeout: 5000 }).toBeGreaterThan(0);
    child.kill(signal);
    expect((await done).code).toBe(0);
    expect(getAckedIds(sandbox.read("j"))).toEqual(node.requests.map(({ id }) => id).sort());
  });

  test.for(["SIGKILL", "SIGTERM"])("after %s, the jobs in flight are not unexpected", async (signal) => {
    const { node, sandbox } = await setUp(undefined, (request) => {
      if (request.op !== "submit" || request.seq <= 4) return undefined;
      node.buildDefaultReply(request);
      return noReply;
    });
    const { child, done } = sandbox.start(["load", "--journal", "j", "--timeout", 600_000, "--payload-bytes", 100]);
    await expect.poll(() => node.jobs().size, { timeout: 5000 }).toBe(20);
    await expect.poll(() => getAckedIds(sandbox.read("j")), { timeout: 5000 }).toHaveLength(4);
    child.kill(signal);
    expect((await done).code).toBe(signal === "SIGKILL" ? signal : 0);
    expect(node.requests[0].command).toHaveLength(100);
    expect((await sandbox.runScript("expect-acked --full j")).code).toBe(0);
    node.add("0-0-1-0");
    expect(await sandbox.runScript("expect-acked --full j")).toMatchObject({
      code: 6,
      err: expect.stringMatching(/unexpected: 1 job .*\n +0-0-1-0\n$/),
    });
  });

  test("pauses while its parent is suspended", async () => {
    const { node, sandbox } = await setUp();
    const parent = sandbox.start(["600"], { program: "sleep" }).child;
    sandbox.start(["load", "--journal", "j", "--rate", 200], { env: { ...sandbox.env, XCE_PARENT_PID: parent.pid } });
    const countNewJobs = async () => -node.jobs().size + (await sleep(300).then(() => node.jobs().size));
    await expect.poll(countNewJobs, { timeout: 5000 }).toBeGreaterThan(0);
    parent.kill("SIGSTOP");
    await expect.poll(countNewJobs, { timeout: 5000 }).toBe(0);
    parent.kill("SIGCONT");
    await expect.poll(countNewJobs, { timeout: 5000 }).toBeGreaterThan(0);
  });

  test("refuses a payload above the limit, before it writes a journal", async () => {
    const { sandbox } = await setUp();
    const { code, err } = await sandbox.run(["load", "--journal", "j", "--payload-bytes", 65_537]);
    expect([code, err, (await sandbox.runShell("ls")).out]).toEqual([2, expect.stringContaining("65536"), ""]);
  });

  test("exits 3 when nothing is acknowledged", async () => {
    const args = ["load", "--journal", "j", "--duration", 1, "--timeout", 100, "--masters", await getUnusedAddress()];
    expect(await createSandbox().run(args)).toMatchObject({ code: 3, err: expect.stringContaining("no-master") });
  });

  test("does not treat refusals as an outage", async () => {
    const { sandbox } = await setUp(undefined, replyWith("error", { message: "the queue is full" }));
    expect(await sandbox.run(["load", "--journal", "j"])).toMatchObject({
      code: 3,
      err: expect.stringContaining("queue is full"),
    });
  });

  test("with --count, gives up after a minute with no acknowledgement", { timeout: 90_000 }, async () => {
    const { sandbox } = await setUp(undefined, ({ seq }) => (seq > 1 ? { status: "no-master" } : undefined));
    const { code, out, err } = await sandbox.run(["load", "--journal", "j", "--count", 2, "--timeout", 500]);
    expect([code, out, err]).toEqual([
      3,
      expect.stringMatching(/^acked=1 .*seconds=6/),
      expect.stringContaining("for a minute"),
    ]);
  });
});
