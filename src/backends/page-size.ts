/** Sizes pages in bytes, for the systems whose requests can only limit the number of jobs. */

import type { Job } from "../client/backend.ts";

/** The size of the first page of a list with payloads. Each later page is sized from the one before. */
export const samplePageSize = 16;
const targetPageBytes = 4 * 2 ** 20;

/** How many jobs like those of `sample` fit in a page, up to `maxJobCount`. */
export function computePageSize(sample: Pick<Job, "command">[], maxJobCount: number): number {
  const meanBytes = sample.reduce((sum, { command }) => sum + command.length, 0) / sample.length;
  // A few jobs can all be short by chance when payload sizes vary, so a small sample cannot justify a large page.
  const limit = sample.length < samplePageSize ? samplePageSize : maxJobCount;
  return Math.min(limit, Math.ceil(targetPageBytes / (meanBytes || 1)));
}
