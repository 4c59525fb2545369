/** What `expect-acked --json` reports. Nodes are named by their address in `members`, and times are epoch milliseconds. */

export type AnomalyKind = "lost" | "corrupted" | "diverged" | "duplicated" | "unexpected" | "resurrected";

/** The jobs of an anomaly that one node acknowledged. */
export interface AcknowledgementRange {
  /** Absent where the journal does not record it. */
  address?: string;
  count: number;
  firstAckedAt: number;
  lastAckedAt: number;
  firstPosition?: string;
  lastPosition?: string;
}

export interface AnomalousJob {
  id: string;
  /** Absent for a job that was never acknowledged. */
  ackedAt?: number;
  ackedBy?: string;
  position?: string;
}

/** There is at most one of each kind in a check. */
export interface Anomaly {
  kind: AnomalyKind;
  /** Distinct jobs. */
  count: number;
  /** The replicas that show it. */
  addresses: string[];
  /** The replicas that hold an intact copy of some of these jobs, and of how many. */
  holders: { address: string; count: number }[];
  acknowledgements: AcknowledgementRange[];
  /** The first 200, in the order of the journal. */
  jobs: AnomalousJob[];
}

export interface ReplicaSummary {
  address: string;
  isPrimary: boolean;
  /** Only a `compared` replica can show an anomaly. One that stays `lagging` or `down` fails `--full` with status 3. */
  state: "compared" | "lagging" | "down" | "unreadable" | "exempt";
  jobCount?: number;
  /** The acknowledged jobs that it lacks. */
  missingCount?: number;
}

export interface CheckResult {
  /** The acknowledged jobs that were looked for. */
  checked: number;
  /** Those that were missing at first, and then appeared. */
  lagged: number;
  anomalies: Anomaly[];
  replicas: ReplicaSummary[];
  /** What this check could not cover, such as `replicas` or `payloads`, and why. */
  notTested: Record<string, string>;
  notes: string[];
}
