/** Seeded random numbers, from which a run can be repeated. */

import { hash } from "node:crypto";
import { uniformFloat64 } from "pure-rand/distribution/uniformFloat64";
import { xoroshiro128plus } from "pure-rand/generator/xoroshiro128plus";

/** A seed that depends on all of `keys`, and is unrelated to that of any other keys. */
export const deriveSeed = (...keys: (number | string)[]): number =>
  hash("sha256", keys.join("/"), "buffer").readUInt32BE() >>> 1;

/** Returns a function that returns a number from 0 up to 1, in a sequence that `keys` fix. */
export function createRandom(...keys: (number | string)[]): () => number {
  const generator = xoroshiro128plus(deriveSeed(...keys));
  // The first values of a generator that has not jumped are poorly mixed.
  generator.jump();
  return () => uniformFloat64(generator);
}
