// A soak with a fault of its own: xce_test zx examples/own-fault.ts [--rounds N]
import { rmSync } from "node:fs";
import { type Fault, faults, freePorts, LocalCluster, self, soak } from "xce-test";
import { argv, sleep, tempdir } from "zx";

/** Kills the primary and a follower together. The one node left has no quorum, and must not serve. */
const killMajority: Fault = {
  name: "kill-majority",
  victims: (nodes, random) => [
    ...faults["kill-primary"].victims(nodes),
    ...faults["kill-follower"].victims(nodes, random),
  ],
  strike: "kill",
  undo: "start",
  async confirm(scene) {
    await faults["kill-follower"].confirm(scene);
    await sleep(1000);
    const nodes = await scene.members();
    if (nodes.some(({ role }) => role === "primary")) throw new Error("a lone node made itself primary");
  },
};

const dir = tempdir();
process.on("exit", () => rmSync(dir, { recursive: true, force: true }));
const masters = (await freePorts(3)).map((port) => `127.0.0.1:${port}`).join(",");
const nodes = ["1", "2", "3"].map((node) => ({
  command: [...self, "controller", "--dir", dir, "--node", node, "--masters", masters],
}));

await using cluster = await new LocalCluster(nodes, dir).up();
const { exitCode } = await soak({
  masters,
  control: cluster.control,
  faults: ["kill-primary", killMajority],
  rounds: argv.rounds ?? 4,
  rejoinSettle: 0,
});
process.exitCode = exitCode;
