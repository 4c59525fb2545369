import { execFileSync } from "node:child_process";
import { type Browser, chromium } from "playwright-core";
import { afterAll, expect, onTestFinished } from "vitest";

let browser: Browser | undefined;
afterAll(() => browser?.close());

/** Fails the test if the page throws or requests any other file. */
export async function openPage(path, width = 1280) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  browser ??= await chromium.launch({ executablePath });
  const page = await browser.newPage({ viewport: { width, height: 800 } });
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("request", (request) => request.isNavigationRequest() || problems.push(request.url()));
  onTestFinished(() => expect(problems).toEqual([]));
  await page.goto(`file://${path}`);
  return page;
}
