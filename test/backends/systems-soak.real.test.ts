// One short soak of each of the built-in clusters postgres and nats, as an ordinary user.
import { expect, test } from "vitest";
import { asNobody, createUserSandbox } from "../cluster/support.ts";

/** Returns the last round of a soak that must end with `expectedCode`. An undone delete would be a second anomaly. */
async function runSoak(flags, expectedCode) {
  const sandbox = createUserSandbox();
  const { code, out, err } = await sandbox.runShell(
    `${asNobody} xce_test soak ${flags} --delete-percent 0 --out out --settle 1000`,
  );
  expect(code, out + err).toBe(expectedCode);
  return JSON.parse(sandbox.read("out/result.json")).rounds.at(-1);
}

test("asynchronous Patroni loses the commits that the killed primary had not replicated", async () => {
  const { nodes, anomalies } = await runSoak("--cluster postgres --faults lagging-failover --rounds 1", 4);
  const acknowledgements = [{ address: `10.77.0.${nodes[0]}:5432` }];
  expect(anomalies).toMatchObject([{ kind: "lost", acknowledgements }]);
});

test("an isolated NATS 2.9 leader rejoins without messages that its peers hold", async () => {
  const { nodes, anomalies } = await runSoak("--cluster nats --faults isolate-primary --rounds 3", 6);
  expect(anomalies).toMatchObject([{ kind: "diverged", addresses: [`10.77.0.${nodes[0]}:4222`] }]);
});
