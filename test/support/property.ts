import fc from "fast-check";

/** The seed is fixed, so that a failure in CI is the same failure on a laptop. */
export const forAll = (...args) => fc.assert(fc.property(...args), { seed: 7411, numRuns: 500 });

/** For a property that is one row of a table. */
export const forSome = (...args) => fc.assert(fc.property(...args), { seed: 7411, numRuns: 50 });

export const forAllAsync = (...args) => fc.assert(fc.asyncProperty(...args), { seed: 7411, numRuns: 150 });

export const jobNumber = fc.bigInt({ min: 0n, max: 2n ** 63n - 1n });
