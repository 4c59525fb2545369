import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import { openPage } from "./browser.ts";
import {
  createAnomaly,
  createFinding,
  createHuntResult,
  createLossRound,
  createResult,
  createRound,
  originAt,
  writeRunDirectory,
} from "./results.ts";

async function openReport(result, width) {
  const sandbox = createSandbox();
  writeRunDirectory(sandbox, "run", result);
  const { code, out } = await sandbox.run(["report", "run"]);
  expect(code).toBe(0);
  return { page: await openPage(sandbox.getPath("run/report.html"), width), out };
}

const getBarTitles = (page, laneIndex, selector) =>
  page
    .locator(".lane")
    .nth(laneIndex)
    .locator(selector)
    .evaluateAll((bars) => bars.map(({ title }) => title));

const getFaultLabels = (page) => page.locator(".fault-labels div").allInnerTexts();

test("each node has a lane with its roles, its faults and the lost jobs that it acknowledged", async () => {
  const { page } = await openReport(createResult([createLossRound(1)]));
  expect(await page.locator(".lane .name").allInnerTexts()).toEqual(["node 1", "node 2", "node 3"]);
  expect(await getBarTitles(page, 0, "[title]")).toEqual([
    "primary, 0 s to 3 s",
    "down, 3 s to 5 s",
    expect.stringMatching(/^follower, 5 s to /),
    "kill, 3 s to 5 s",
    "9 lost, 2.98 s to 2.998 s",
  ]);
  expect(await getBarTitles(page, 1, ".action, .anomaly")).toEqual([]);
  const [down, label] = await Promise.all(
    [".lane .down", ".fault-labels div"].map((name) => page.locator(name).boundingBox()),
  );
  expect(down.x).toBeCloseTo(label.x, 0);
  const explanation = await page.locator(".explanation").boundingBox();
  expect(explanation.y + explanation.height).toBeLessThan(500);
  expect(await page.locator("#overlaps").count()).toBe(0);
});

test("two primaries at once get a lane and a note, in a PASS too", async () => {
  const result = createResult();
  result.roleChanges[3] = { at: originAt + 3000, node: 3, role: "down" };
  const { page } = await openReport(result);
  expect(await getBarTitles(page, 3, ".overlap")).toEqual(["primaries 1 + 2, 3.4 s to 5 s"]);
  expect(await page.innerText("#overlaps")).toContain(
    "Nodes 1 and 2 reported themselves primary at the same time, for 1.6 s",
  );
  expect(await page.innerText("#tested")).toMatch(/kill-primary\s+1\s+1,250\s+411 ms\s+PASS/);
  expect(await page.innerText("#not-tested")).toContain("power-cut: SIGKILL leaves the page cache intact");
});

test("a finding opens on its round, and the buttons, a drag and a double click zoom every plot", async () => {
  const { page } = await openReport(createResult([createRound(1), createRound(2), createLossRound(3)]));
  const expectView = async (...numbers) => {
    await expect.poll(() => getFaultLabels(page)).toEqual(numbers.map((number) => `${number}: kill-primary`));
    expect(await getBarTitles(page, 0, ".down")).toEqual(
      numbers.map((number) => `down, ${number * 10 - 7} s to ${number * 10 - 5} s`),
    );
  };
  await expectView(3);
  await page.click("text=Entire run");
  await expectView(1, 2, 3);
  const { x, y, width } = await page.locator(".lanes").boundingBox();
  await page.mouse.move(x + width * 0.3, y + 20);
  await page.mouse.down();
  await page.mouse.move(x + width * 0.6, y + 20, { steps: 4 });
  await page.mouse.up();
  await expectView(2);
  await page.mouse.dblclick(x + 50, y + 20);
  await expectView(1, 2, 3);
  await page.click('#rounds [data-round="1"]');
  await expectView(1);
});

test("the opening view reaches back to the earlier round in which the jobs were acknowledged", async () => {
  const anomalies = [createAnomaly(15_010, 15_040)];
  const { page } = await openReport(createResult([createRound(1), createRound(2), createLossRound(3, { anomalies })]));
  expect(await getFaultLabels(page)).toEqual(["2: kill-primary", "3: kill-primary"]);
});

test.for([1280, 390])(
  "close faults keep labels that do not overlap, and nothing overflows a width of %i",
  async (width) => {
    const rounds = Array.from({ length: 14 }, (_, index) => createRound(index + 1, { fault: `partition-${index}` }));
    const { page } = await openReport(createResult(rounds), width);
    const boxes = await page
      .locator(".fault-labels div")
      .evaluateAll((labels) => labels.map((label) => label.getBoundingClientRect().toJSON()));
    expect(boxes).toHaveLength(14);
    const overlapping = boxes.filter((a) =>
      boxes.some((b) => a !== b && a.y === b.y && a.left < b.right && b.left < a.right),
    );
    expect([overlapping, boxes.filter(({ right }) => right > width)]).toEqual([[], []]);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(width);
  },
);

test("markup, escape codes and a secret in any text of a result stay text, and masked", async () => {
  const hostileText = "</script><img src=x>\x1b[31m hunter2";
  const round = createLossRound(1, { logs: [{ node: 1, name: "a", text: "b" }], notes: ["c"] });
  const enumKeys = ["verdict", "driver", "kind", "state", "role"];
  const result = JSON.parse(
    JSON.stringify(createResult([round], { errors: ["d"], advice: ["e"] }, { FLAGS: "f" })),
    (key, value) => (typeof value === "string" && !enumKeys.includes(key) ? hostileText : value),
  );
  result.cluster.settings.DB_PASSWORD = "hunter2";
  const { page, out } = await openReport(result);
  const expected = "</script><img src=x>\\x1b[31m [secret]";
  for (const selector of [".system", ".explanation", ".log pre", ".fault-labels", "#replay"])
    expect(await page.textContent(selector)).toContain(expected);
  expect(await page.locator("img").count()).toBe(0);
  for (const forbidden of ["hunter2", "\x1b"]) expect(out + (await page.content())).not.toContain(forbidden);
});

test("the comparison marks the settings that differ, and has each fault's loss and failover time", async () => {
  const sandbox = createSandbox();
  const synchronousRounds = [createRound(1, { failoverMs: 7911 }), createRound(2, { fault: "pause-primary" })];
  writeRunDirectory(sandbox, "async #1", createResult([createLossRound(1)], {}, { SYNC: "false", TTL: "8" }));
  writeRunDirectory(sandbox, "<b>sync", createResult(synchronousRounds, {}, { SYNC: "true", TTL: "8" }));
  const { code, out } = await sandbox.run(["report", "async #1", "<b>sync"]);
  expect([code, out]).toEqual([
    0,
    expect.stringMatching(/^async #1: DATA LOSS .*\n<b>sync: PASS .*\ncomparison: comparison.html\n$/),
  ]);
  const page = await openPage(sandbox.getPath("comparison.html"));
  const getCells = (section) => page.locator(`${section} td`).allInnerTexts();
  expect(await page.innerText("header")).toMatch(/^DATA LOSS vs. PASS\s+2 runs that differ in SYNC\./);
  expect(await page.locator("#runs th").allInnerTexts()).toEqual(["", "async #1", "<b>sync"]);
  expect(await page.locator("mark").allInnerTexts()).toEqual(["false", "true"]);
  expect(await page.innerText("#shared")).toContain("TTL=8");
  const passed = expect.stringMatching(/^PASS in 1 of 1\s0 lost/);
  const lost = expect.stringMatching(/^DATA LOSS in 1 of 1\s9 lost, 400 acked/);
  expect(await getCells("#faults")).toEqual(["kill-primary", lost, passed, "pause-primary", "not tested", passed]);
  expect((await getCells("#failover")).slice(0, 3).map((text) => text.trim())).toEqual([
    "kill-primary",
    "411 ms",
    "7.9 s",
  ]);
  await page.locator("#runs a").first().click();
  expect(await page.innerText("h1")).toBe("DATA LOSS");
});

test.for([1280, 390])(
  "a hunt's page opens on the steps, links to its finding and fits a width of %i",
  async (width) => {
    const sandbox = createSandbox();
    const steps = ["Isolate node 2", `Arm a crash at \`<img src=x>/${"long-path".repeat(20)}\``];
    writeRunDirectory(sandbox, "hunt", createHuntResult([createFinding(1, { steps })]));
    const round = createLossRound(1, { steps: steps.map((text, index) => ({ text, at: originAt + index })) });
    writeRunDirectory(sandbox, "hunt/finding-1", createResult([round]));
    for (const directory of ["hunt", "hunt/finding-1"]) await sandbox.run(["report", directory]);
    const page = await openPage(sandbox.getPath("hunt/report.html"), width);
    const expectSteps = async () => {
      expect(await page.innerText(".sequence")).toMatch(/Isolate node 2.*Arm a crash at <img src=x>/s);
      expect((await page.locator(".sequence").boundingBox()).y).toBeLessThan(300);
      expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(width);
    };
    await expectSteps();
    expect(await page.innerText(".finding")).toContain("Recurred in 4 of 5 replays");
    await page.click(".finding a");
    await page.waitForURL(/finding-1/);
    await expectSteps();
  },
);
