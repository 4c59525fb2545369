import { expect, test } from "vitest";
import { readResult } from "../../src/report/read.ts";
import { createSandbox } from "../support/binary.ts";
import { getLastLine, startExternalCluster } from "../support/soak.ts";
import { openPage } from "./browser.ts";

test("the page of a loss shows the verdict, the round and the lost jobs, and needs no other file", async () => {
  const sandbox = createSandbox();
  const { out } = await sandbox.run(["soak", "--defect", "ack-before-commit", "--settle", 100, "--out", "out"]);
  const page = await openPage(sandbox.getPath("out/report.html"));
  const header = await page.innerText("header");
  expect(header).toMatch(/^DATA LOSS\s+In round \d \(kill-primary on node \d\): \d+ of \d+/);
  expect(await page.textContent("#evidence")).toContain(sandbox.read("out/lost.txt").split("\n")[0]);
  const hasLossMark = await page.$eval("canvas", (canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Uint32Array(data.buffer).includes(0xff2626dc);
  });
  expect(hasLossMark).toBe(true);

  const killedNode = Number(header.match(/on node (\d)/)[1]);
  expect(
    await page
      .locator(".lane")
      .nth(killedNode - 1)
      .locator(".anomaly")
      .count(),
  ).toBe(1);
  for (const text of [out, sandbox.read("out/junit.xml"), await page.innerText(".explanation")])
    expect(text).toContain(`Node ${killedNode} acknowledged`);

  // The schema drops a field that it does not declare.
  expect(readResult(sandbox.getPath("out"))).toEqual(JSON.parse(sandbox.read("out/result.json")));
  const html = sandbox.read("out/report.html");
  await sandbox.run(["report", "out"]);
  expect(sandbox.read("out/report.html")).toBe(html);
});

test("markup and escape codes from a control stay text in both reports", async () => {
  const markup = "</script><img src=x onerror=alert(1)>]]>&amp;";
  const sandbox = await startExternalCluster(`kill) printf '${markup}"\\033[31m\\000\\357\\277\\277'; exit 1 ;;`);
  const { out } = await sandbox.soak();
  const expected = `${markup}"\\x1b[31m\\x00\\uffff`;
  expect(out).toContain(expected);
  const page = await openPage(sandbox.getPath("out/report.html"));
  expect(await page.innerText("header")).toContain(expected);
  expect(await page.locator("img").count()).toBe(0);
  const parseError = (xml) => {
    const error = new DOMParser().parseFromString(xml, "text/xml").querySelector(":root:not(:has(parsererror)) error");
    return [error.getAttribute("message"), error.textContent];
  };
  expect(await page.evaluate(parseError, sandbox.read("out/junit.xml"))).toEqual(
    Array(2).fill(expect.stringContaining(expected)),
  );
});

test.for([4, 24, 400])(
  "a disk of %i KiB under --out is an ERROR that says so, with every node left started",
  async (sizeKiB) => {
    const sandbox = await startExternalCluster();
    const soak = `xce_test soak --masters ${sandbox.url} --control ./control --out disk/out --rate 100000 --rounds 50`;
    const result = await sandbox.runShell(
      `mkdir disk && unshare -rm sh -c 'mount -t tmpfs -o size=${sizeKiB}k none disk && ${soak}'`,
    );
    expect([result.code, getLastLine(result)]).toEqual([1, expect.stringMatching(/^ERROR /)]);
    expect(result.out).toMatch(/disk is full|no space left/);
    expect(await sandbox.runScript("wait-healthy 30000"), result.out).toMatchObject({ code: 0, err: "" });
  },
);
