import { ClusterError, selectError } from "../client/errors.ts";
import { formatExcerpt } from "../platform/text.ts";

/**
 * Resolves to the primary that more than half of the voters name, as soon as they have. One voter is not enough,
 * because it may be partitioned together with an old primary. Any two majorities share a voter, so a job is never
 * looked up on a primary older than the one that stored it. `voterNoun` is a plural, for messages.
 */
export function waitForMajority(
  votes: Promise<string>[],
  voterNoun: string,
  voterCount = votes.length,
): Promise<string> {
  return new Promise((resolve, reject) => {
    const names: string[] = [];
    const errors: ClusterError[] = [];
    const tallies = votes.map(async (vote) => {
      try {
        const name = await vote;
        names.push(name);
        if (names.filter((other) => other === name).length > voterCount / 2) resolve(name);
      } catch (error) {
        if (!(error instanceof ClusterError)) return reject(error);
        errors.push(error);
        // A refusal is final only when so many voters refuse that no majority is left.
        if (errors.filter(({ isFinal }) => isFinal).length >= voterCount / 2) reject(error);
      }
    });
    Promise.all(tallies).then(() => {
      const error = selectError(errors);
      const cause = error?.detail ?? `they name ${formatExcerpt(names.join(", "))}`;
      const kind = error?.kind === "not-ready" ? "not-ready" : "no-master";
      reject(new ClusterError(kind, `no majority of the ${voterNoun} names one primary: ${cause}`));
    });
  });
}
