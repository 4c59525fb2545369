/** The two adapters and the native backend, on one etcd cluster. */

import { resolve } from "node:path";
import { defineEtcd } from "../test/servers/etcd.ts";
import { binary, env, getRate, measureAlternately, printGrowthRow, printRow, runLoad, withCluster } from "./measure.ts";
import { measureCheckGrowth } from "./servers.ts";

export const measureAdapters = (): Promise<void> =>
  withCluster(defineEtcd(), (masters) => {
    env.NO_PROXY = "127.0.0.1";
    const stdioUrl = `stdio:${binary} zx ${resolve(import.meta.dirname, "baselines/etcd-adapter.ts")}`;
    const getExecUrl = (scope: string): string => {
      env.XCE_SCOPE = scope;
      return `exec:${resolve("examples/etcdctl-adapter.sh")}`;
    };
    const measureRate = (url: string, count: number): number => getRate(count, runLoad(url, count).durationMs);
    const rates = measureAlternately(
      3,
      () => measureRate(stdioUrl, 10_000),
      () => measureRate(masters, 10_000),
    );
    printRow(
      "`load` through `stdio:`, etcd",
      "`exec:` over etcdctl",
      "jobs/s",
      [rates[0], measureRate(getExecUrl("rate"), 300)],
      { atLeast: 20 },
    );
    printRow("`load` through `stdio:`, etcd", "the native backend", "jobs/s", rates, { atLeast: 0.7 });
    printGrowthRow("`load` through `stdio:`", 20_000, "jobs", (count) => runLoad(stdioUrl, count).durationMs, 1);
    printGrowthRow("`load` through `exec:`", 500, "jobs", (count) => runLoad(getExecUrl("load"), count).durationMs, 1);
    measureCheckGrowth("`exec:` over etcdctl", 1000, getExecUrl);
  });
