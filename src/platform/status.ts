/** How a script command or a soak ends. Shell loops and CI jobs depend on these numbers. */
export const Status = {
  ok: 0,
  failed: 1,
  usage: 2,
  /** The cluster gave no usable answer. */
  unavailable: 3,
  /** The cluster answered, and the assertion is false. */
  untrue: 4,
  /** The cluster did not recover in time, or a queue did not deliver a job that it still holds. */
  liveness: 5,
  /** The primary has every acknowledged job, but a replica or a stored job contradicts the journal. */
  inconsistent: 6,
} as const;

export type Status = (typeof Status)[keyof typeof Status];

/** An error meant for the user. Any other error is a crash, and has status 1. */
export class Failure extends Error {
  readonly status: Status;

  constructor(status: Status, message: string) {
    super(message);
    this.status = status;
  }
}

/** A request to another program or host got no usable answer, for a reason that is not part of any reply. */
export class TransportError extends Error {
  readonly kind: "not-started" | "closed" | "timeout" | "malformed";
  /** False only if the request cannot have reached its recipient. */
  readonly maybeDelivered: boolean;

  constructor(kind: TransportError["kind"], message: string, maybeDelivered: boolean) {
    super(message);
    this.kind = kind;
    this.maybeDelivered = maybeDelivered;
  }
}

export const createUsageError = (message: string): Failure => new Failure(Status.usage, message);

export const getStatus = (error: unknown): Status => (error instanceof Failure ? error.status : Status.failed);

export const getErrorMessage = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** The `code` of a system error, such as ENOENT. */
export const getErrorCode = (error: unknown): string | undefined => (error as NodeJS.ErrnoException | undefined)?.code;

const severityOrder: Status[] = [
  Status.ok,
  Status.unavailable,
  Status.liveness,
  Status.usage,
  Status.failed,
  Status.inconsistent,
  Status.untrue,
];

/** The more severe of two statuses, which is that of a script whose commands had both. */
export const getMaxSeverity = (a: Status, b: Status): Status =>
  severityOrder.indexOf(a) >= severityOrder.indexOf(b) ? a : b;
