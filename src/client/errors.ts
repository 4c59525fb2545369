import { Failure, Status, TransportError } from "../platform/status.ts";

export type ErrorKind = "redirect" | "no-master" | "not-ready" | "timeout" | "bad-reply" | "refused";

interface ClusterErrorOptions {
  /** The request may have taken effect although it failed. */
  maybeApplied?: boolean;
  /** The node that a redirect names. */
  primary?: string;
}

/** Why a cluster gave no answer. `bad-reply` and `refused` end a command; the other kinds are tried again. */
export class ClusterError extends Failure {
  readonly kind: ErrorKind;
  readonly detail: string;
  readonly maybeApplied: boolean;
  readonly primary?: string;

  constructor(kind: ErrorKind, detail: string, { maybeApplied, primary }: ClusterErrorOptions = {}) {
    super(kind === "refused" ? Status.failed : Status.unavailable, `${kind}: ${detail}`);
    this.kind = kind;
    this.detail = detail;
    this.maybeApplied = maybeApplied ?? (kind === "timeout" || kind === "bad-reply");
    this.primary = primary;
  }

  get isFinal(): boolean {
    return this.kind === "bad-reply" || this.kind === "refused";
  }

  /** The same failure, as the outcome of a request of which the failed one was only a step. */
  withMaybeApplied(maybeApplied: boolean): ClusterError {
    return new ClusterError(this.kind, this.detail, { maybeApplied });
  }
}

const transportErrorKinds = {
  "not-started": "refused",
  closed: "no-master",
  timeout: "timeout",
  malformed: "bad-reply",
} as const;

/** Rethrows a `TransportError` as the equivalent `ClusterError`, and any other error unchanged. */
export function rethrowAsClusterError(error: unknown): never {
  if (!(error instanceof TransportError)) throw error;
  throw new ClusterError(transportErrorKinds[error.kind], error.message, { maybeApplied: error.maybeDelivered });
}

export const isRefusal = (error: unknown): error is ClusterError & { kind: "refused" } =>
  error instanceof ClusterError && error.kind === "refused";

/** Of several nodes' errors, the one that says the most about why the cluster does not serve. */
export const selectError = (errors: ClusterError[]): ClusterError | undefined =>
  errors.find(({ isFinal }) => isFinal) ?? errors.find(({ kind }) => kind === "not-ready") ?? errors[0];

/** For the failure of a step that changes nothing, in a request that would have. */
export function rethrowAsUnapplied(error: unknown): never {
  throw error instanceof ClusterError ? error.withMaybeApplied(false) : error;
}

/** For the failure of a step that follows a change. */
export function rethrowAsMaybeApplied(error: unknown): never {
  throw error instanceof ClusterError ? error.withMaybeApplied(true) : error;
}
