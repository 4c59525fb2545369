import { defineCommand } from "citty";
import { clusterFlags, getDefaultUrl } from "../backends/cluster-flags.ts";
import { parseUrl } from "../backends/registry.ts";
import { Client } from "../client/client.ts";
import { JournalWriter } from "../journal/writer.ts";
import { writeStdout } from "../platform/output.ts";
import { trapSignals } from "../platform/signals.ts";
import { createUsageError, Failure, Status } from "../platform/status.ts";
import { parseDurationMs, parseOptionalInteger } from "../platform/values.ts";
import { defaultPayloadBytes, type LoadTotals, maxConcurrency, maxPayloadBytes, runLoad } from "./load.ts";

function formatSummary({ acked, refused, unknown, seconds, latencyMicroseconds }: LoadTotals): string {
  const counts = `acked=${acked} refused=${refused} unknown=${unknown}`;
  const throughput = `seconds=${seconds.toFixed(2)} rate=${Math.round(acked / seconds)}/s`;
  const percentiles = acked
    ? [50, 95, 99].map((percent) => `p${percent}=${(latencyMicroseconds.percentile(percent) / 1000).toFixed(2)}ms`)
    : [];
  return [counts, throughput, ...percentiles].join(" ");
}

export const loadCommand = defineCommand({
  meta: { name: "xce_test load", description: "Submit jobs through any outage, and journal what was acknowledged" },
  args: {
    journal: { type: "string", valueHint: "FILE", required: true, description: "Where each submit is recorded" },
    ...clusterFlags,
    count: { type: "string", valueHint: "N", description: "Stop after N acknowledgements" },
    duration: { type: "string", valueHint: "TIME", description: "Stop after this long, as in 0.5, 90s or 10m" },
    concurrency: { type: "string", valueHint: "N", description: "Submits in flight (16)" },
    rate: { type: "string", valueHint: "N", description: "Submits a second (no cap)" },
    "payload-bytes": {
      type: "string",
      valueHint: "N",
      description: `The size of each job's payload (${defaultPayloadBytes})`,
    },
  },
  async run({ args }): Promise<number> {
    if (args.count && args.duration) throw createUsageError("give --count or --duration, not both");
    const controller = new AbortController();
    using _signals = trapSignals(() => controller.abort());
    const options = {
      count: parseOptionalInteger("--count", args.count, 1),
      durationMs: args.duration === undefined ? undefined : parseDurationMs("--duration", args.duration),
      concurrency: parseOptionalInteger("--concurrency", args.concurrency, 1, maxConcurrency) ?? 16,
      rate: parseOptionalInteger("--rate", args.rate, 1),
      signal: controller.signal,
    };
    const timeoutMs = parseOptionalInteger("--timeout", args.timeout, 1);
    const url = args.masters ? parseUrl(args.masters) : await getDefaultUrl();
    const payloadLimit = url.system.maxPayloadBytes ?? maxPayloadBytes;
    const payloadBytes =
      parseOptionalInteger("--payload-bytes", args["payload-bytes"], 1, payloadLimit) ?? defaultPayloadBytes;
    const journal = new JournalWriter(args.journal, url);

    const client = await Client.open(url, timeoutMs);
    const totals = await runLoad(client, journal, { ...options, payloadBytes });
    client.close();
    await writeStdout(formatSummary(totals));
    const reason = totals.abortReason ?? (totals.acked ? undefined : "no job was acknowledged");
    if (!reason) return Status.ok;
    throw new Failure(Status.unavailable, `${reason}${totals.lastError ? `: ${totals.lastError.message}` : ""}`);
  },
});
