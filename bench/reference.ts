/** Submits and checks on the reference cluster. */

import {
  binary,
  buildFloor,
  getRate,
  type Measurement,
  measureAlternately,
  printGrowthRow,
  printRow,
  runLoad,
  runProgram,
  runScript,
} from "./measure.ts";

export interface Reference extends Disposable {
  /** With the primary first. */
  url: string;
  followerFirstUrl: string;
  ports: string[];
}

export function startReference(): Reference {
  runProgram([binary, "cluster", "up", "--port", "0"]);
  const rows = runProgram([binary, "cluster", "status"]).stdout.trim().split("\n");
  const addresses = rows
    .toSorted((a, b) => +b.endsWith("primary") - +a.endsWith("primary"))
    .map((row) => row.split(" ")[1] as string);
  return {
    url: addresses.join(","),
    followerFirstUrl: addresses.toReversed().join(","),
    ports: addresses.map((address) => address.split(":")[1] as string),
    [Symbol.dispose]: () => void runProgram(["sh", "-c", 'xce_test cluster down && rm -r "$XCE_CLUSTER_DIR"']),
  };
}

export function measureSubmits(): void {
  using cluster = startReference();
  const [oneLinerFloor, loadFloor, port = ""] = [buildFloor("one-liner"), buildFloor("load"), cluster.ports[0]];
  const timeOneLiners = (url: string): [number, number] =>
    measureAlternately(
      300,
      () => runScript(url, "jobsub").durationMs,
      () => runProgram([oneLinerFloor, port], "jobsub", "ignore").durationMs,
    );
  const work = "`echo jobsub | xce_test`";
  printRow(work, "floor", "ms", timeOneLiners(cluster.url), { atMost: 1.35 });
  printRow(`${work}, redirected once`, "floor, with no redirect", "ms", timeOneLiners(cluster.followerFirstUrl));

  const count = 100_000;
  const getRateAndPurge = ({ durationMs }: Measurement): number => {
    for (const scope of ["xce-test", "floor"]) runScript(`${cluster.url}/${scope}`, "jobpurge");
    return getRate(count, durationMs);
  };
  const rates = measureAlternately(
    3,
    () => getRateAndPurge(runLoad(cluster.url, count)),
    () => getRateAndPurge(runProgram([loadFloor, port, `${count}`])),
  );
  printRow("`load`", "floor", "jobs/s", rates, { atLeast: 0.6 });
}

export function measureChecks(): void {
  using cluster = startReference();
  const million = 1_000_000;
  const getUrl = (count: number): string => `${cluster.url}/n${count}`;
  const journals = new Map(
    [10, million / 10, million].map((count) => [count, runLoad(getUrl(count), count, 1024).journal]),
  );
  const runCheck = (count: number, flags = ""): Measurement =>
    runScript(getUrl(count), `expect-acked ${flags} ${journals.get(count)}`);
  const findFloor = buildFloor("find");
  const timeFloor = (): number =>
    Number(runProgram([findFloor, cluster.ports.join(","), `n${million}`, `${journals.get(million)}`]).stdout);
  const times = measureAlternately(3, () => runCheck(million).durationMs, timeFloor);
  printRow("`expect-acked`, three replicas of 1,000,000 jobs", "floor", "ms", times, { atMost: 1 });

  for (const flags of ["", "--full"]) {
    const work = `\`${`expect-acked ${flags}`.trim()}\``;
    let megabytes = 0;
    const timeCheck = (count: number): number => {
      const check = runCheck(count, flags);
      megabytes = Math.max(megabytes, check.megabytes);
      return check.durationMs;
    };
    printGrowthRow(work, million, "jobs", timeCheck, 3, { atMost: 12 });
    printRow(`the memory of ${work}, 1,000,000 jobs`, "the limit", "MB", [megabytes, 200], { atMost: 1 });
  }
  const urlWithDeletes = `${cluster.url}/deletes`;
  const { journal } = runLoad(urlWithDeletes, million, 1024, 20);
  for (const [unit, key] of [
    ["ms", "durationMs"],
    ["MB", "megabytes"],
  ] as const) {
    const values = measureAlternately(
      3,
      () => runScript(urlWithDeletes, `expect-acked --full ${journal}`)[key],
      () => runCheck(million, "--full")[key],
    );
    printRow("`expect-acked --full`, 1,000,000 jobs, a fifth deleted", "none deleted", unit, values, { atMost: 1.5 });
  }
  printGrowthRow("`joblist`", million, "jobs", (count) => runScript(getUrl(count), "joblist").durationMs, 3, {
    atMost: 12,
  });
  for (const name of ["expect-job", "wait-primary"]) {
    const createTimer = (count: number): (() => number) => {
      const [id] = runProgram(["tail", "-1", `${journals.get(count)}`]).stdout.split("\t");
      return () => runScript(getUrl(count), name === "expect-job" ? `${name} ${id}` : name).durationMs;
    };
    printRow(
      `\`${name}\`, 1,000,000 jobs`,
      "10 jobs",
      "ms",
      measureAlternately(100, createTimer(million), createTimer(10)),
      { atMost: 1.2 },
    );
  }
  printGrowthRow(
    "`jobpurge`",
    million,
    "jobs",
    (count) => runScript(getUrl(count), "set timeout 60000\njobpurge").durationMs,
    1,
  );
}
