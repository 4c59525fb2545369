// Soaks of the built-in clusters. Each loss is confirmed with the system's own command line.
import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { readCodeBlocks } from "../support/docs.ts";
import { asNobody, createUserSandbox, expectLoss, expectPass } from "./support.ts";

describe("etcd", () => {
  test("keeps every job through an isolation, a power cut and two faults at once", async () => {
    const { out } = await expectPass("--cluster etcd --faults isolate-primary,power-cut,packet-loss+kill-primary", "");
    expect(out).toMatch(/isolate-primary on node \d: ok.*\n.*power-cut on nodes 1, 2, 3: ok.*\n.*kill-primary .*: ok/);
  });

  test("passes a rolling upgrade, after which every node runs the new release", async () => {
    expect(process.env.XCE_TEST_OLD_ETCD, "XCE_TEST_OLD_ETCD must be the path of etcd 3.4.16").toBeTruthy();
    const { read } = await expectPass(
      '--cluster etcd --set ETCD="$OLD_ETCD" --faults rolling-restart --upgrade ETCD=etcd',
      `export OLD_ETCD=${process.env.XCE_TEST_OLD_ETCD}; ${asNobody}`,
    );
    for (const node of [1, 2, 3]) {
      const [first, second] = read(`out/cluster/node-${node}-etcd.log`).match(/(?<=etcd Version: )\S+/g);
      expect([first, second]).toEqual(["3.4.16", expect.not.stringMatching(/^3\.4\.16$/)]);
    }
  });
});

test("Nomad keeps every job through a kill and a cold restart", () =>
  expectPass("--cluster nomad --faults kill-primary,cold-restart"));

describe("Redis", () => {
  const witness = {
    url: "redis-sentinel://10.77.0.1:26379,10.77.0.2:26379,10.77.0.3:26379",
    list: "for node in 1 2 3; do redis-cli -h 10.77.0.$node HKEYS xce-test:$scope; done",
  };

  test.each([
    ["--cluster redis --faults cold-restart", /^round 1: cold-restart on nodes 1, 2, 3: DATA LOSS/m],
    ["--cluster redis --rounds 1 --rate 100", /^round 1: kill-primary .*\n(.*\n)*closing restart: .*: DATA LOSS/m],
    ["--cluster redis --faults isolate-primary", /^round 1: isolate-primary on node 1: DATA LOSS/m],
    [
      "--cluster redis --set APPENDFSYNC=everysec --faults power-cut --rounds 4",
      /power-cut on nodes 1, 2, 3: DATA LOSS/,
    ],
  ])("loses jobs with %s", async (flags, expected) => {
    expect((await expectLoss(flags, witness)).out).toMatch(expected);
  });

  test("loses none to a power cut when it syncs each write", () =>
    expectPass("--cluster redis --set APPENDFSYNC=always --faults power-cut --rounds 1", ""));

  test("loses none to a failover when it also waits for a replica", () =>
    expectPass(
      "--cluster redis --set APPENDFSYNC=always --set WAIT=1 --faults kill-primary,cold-restart,pause-primary --linger 3000",
    ));

  test("a value that it does not have is reported with its own message", async () => {
    const { code, out, err } = await createUserSandbox().runShell(
      "xce_test soak --cluster redis --set APPENDFSYNC=often",
    );
    expect([code, out + err]).toEqual([1, expect.stringContaining("always, no")]);
  });
});

describe("Slurm", () => {
  const witness = {
    url: "slurm://10.77.0.1,10.77.0.2",
    setup: "export SLURM_CONF=/proc/$SANDBOX_PID/root/run/xce/shared/slurm.conf",
    list: "squeue --all --states=all --format=%j",
  };
  const flags = "--jobs 50 --rate 16";

  // A kill just after a save loses nothing, so there are spare rounds. The first loss ends the run.
  test.each(["kill-primary", "cold-restart"])("loses jobs in %s", (fault) =>
    expectLoss(`--cluster slurm --faults ${fault} --rounds 5 ${flags}`, witness),
  );

  test("loses none to SIGTERM", () =>
    expectPass(`--cluster slurm --faults restart-primary,rolling-restart ${flags}`, ""));

  test("tells an ordinary user why it needs root", async () => {
    const result = await createUserSandbox().runShell(`${asNobody} xce_test soak --cluster slurm`);
    expect(result).toMatchObject({ code: 2, err: expect.stringMatching(/needs root, because .*setgroups.*sudo/) });
  });
});

test.each(["etcd.md", "nomad.md", "redis.md", "slurm.md"])("a test above starts with each soak of %s", (page) => {
  const documentedFlags = readCodeBlocks(page, "sh")
    .join("")
    .match(/(?<=^xce_test soak ).*/gm);
  for (const flags of documentedFlags) expect(readFileSync(import.meta.filename, "utf8")).toContain(flags);
});
