/** Keeps a page of payloads small, whatever their size. */

import type { Job } from "../client/backend.ts";

/** The first page of a list with payloads. It is the sample from which later pages are sized. */
export const samplePageSize = 64;
const targetPageBytes = 4 * 2 ** 20;

/** How many jobs like those of `sample` fit in a page, up to `maxJobCount`. */
export function computePageSize(sample: Job[], maxJobCount: number): number {
  const meanBytes = sample.reduce((sum, { command }) => sum + command.length, 0) / sample.length;
  return Math.min(maxJobCount, Math.ceil(targetPageBytes / (meanBytes || 1)));
}
