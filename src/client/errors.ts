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

  /** A copy with another `maybeApplied`, for when the failed request was one step of a larger operation. */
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

/** Selects the most informative of several nodes' errors: a final one, else `not-ready`, else the first. */
export const selectError = (errors: ClusterError[]): ClusterError | undefined =>
  errors.find(({ isFinal }) => isFinal) ?? errors.find(({ kind }) => kind === "not-ready") ?? errors[0];

/** Use this when a read fails before the write that it prepares, so that nothing was applied. */
export function rethrowAsUnapplied(error: unknown): never {
  throw error instanceof ClusterError ? error.withMaybeApplied(false) : error;
}

/** Use this when a step fails after a write was sent, so that the write may have been applied. */
export function rethrowAsMaybeApplied(error: unknown): never {
  throw error instanceof ClusterError ? error.withMaybeApplied(true) : error;
}
