/** What a system must offer to be tested. Retries, deadlines, ids and verdicts are not its concern. */

export interface Submission {
  id: string;
  command: string;
  /** The number of elements of an array, which is at least 2. Absent for a single job. */
  elements?: number;
}

export interface Acknowledgement {
  id: string;
  /** The `Member.address` of the node that acknowledged the job, where that is known. */
  node?: string;
  /** The job's position in the system's log, such as a revision or an LSN. It has no white space. */
  position?: string;
}

export interface Deletion {
  removed: number;
  /** As in `Acknowledgement`. */
  node?: string;
}

export interface Job {
  id: string;
  state: string;
  command: string;
  /** The job was cancelled but is still listed, as on Slurm. It is neither lost nor resurrected, and is not counted. */
  isCancelled?: boolean;
}

export interface Page {
  jobs: Job[];
  /** Absent on the last page. */
  next?: string;
  /** The number of jobs in the scope, where the system tells it. */
  total?: number;
  /** Any node can continue the list from `next`, because all nodes list their jobs in the same order. */
  isCursorPortable?: boolean;
}

export interface Member {
  address: string;
  role: "primary" | "follower" | "starting" | "down";
  /** Why this node makes the cluster unhealthy: it has not caught up, for example, or cannot be reached. */
  unhealthyReason?: string;
  /** The system's own identifier of this member, where the member answered. */
  id?: string;
  /** The node is not meant to store jobs, such as a witness or a server outside a stream's replica set. */
  isExempt?: boolean;
  /** On a primary that waits for named standbys: the setting that names them. */
  synchronousStandbys?: string;
}

/** What the cluster says of itself. */
export interface ClusterDescription {
  version?: string;
  /** The optional operations that an adapter declares, such as `consume`. */
  operations?: string[];
  /** The voting members, which the URL must all name. `id` matches `Member.id`, and `address` is the advertised one. */
  voters?: { id: string; address: string }[];
}

export interface Usage {
  used: number;
  /** 0 or NaN if there is no limit, or it is unknown. */
  limit: number;
  /** What the numbers count, and the setting that limits it. */
  description: string;
}

export interface PageRequest {
  after?: string;
  /** The caller needs only the ids, so the backend may leave each job's state and command empty. */
  idsOnly: boolean;
}

/** Reads one member's own copy of the jobs. `address` is a `Member.address`, the primary's included. */
export interface ReplicaReader {
  /** Resolves to `undefined` when the member has no readable copy. A follower's page never comes from the primary. */
  readPage(address: string, request: PageRequest, context: RequestContext): Promise<Page | undefined>;
  /** As `Backend.find`, on the member's own copy. Without this, ids are looked up in its list. */
  readonly find?: {
    limit: number;
    among(address: string, ids: string[], context: RequestContext): Promise<string[] | undefined>;
  };
  /** How much of the replicated log the member has applied. Values of different members are comparable. */
  getPosition?(address: string, context: RequestContext): Promise<bigint>;
}

/**
 * `signal` aborts when the answer is no longer needed. It is created on first use, so a hot path should not read it.
 */
export interface RequestContext {
  readonly signal: AbortSignal;
}

/** Each method makes one attempt on one of `nodes`, and reports any failure as a `ClusterError`. */
export interface Backend {
  /** Where a request can go. A system whose own client finds the primary has one entry. */
  readonly nodes: readonly string[];
  /** A submit that may have been applied can be sent again without making a second job. */
  readonly isSubmitIdempotent: boolean;
  /**
   * After this long without a reply, a request is sent to the same node again. Set it if a request can hang on a node
   * that would answer a new one.
   */
  readonly retryAfterMs?: number;

  /** Resolves only when a primary has answered a real request. */
  probe(node: string, context: RequestContext): Promise<unknown>;
  submit(node: string, job: Submission, context: RequestContext): Promise<Acknowledgement>;
  /**
   * Deletes one job, and resolves under the same durability rule as `submit`. `removed` is 0 if the node did not have
   * the job and changed nothing. `position` is from the job's acknowledgement, for a system that deletes by position.
   * Absent if the system cannot delete a single job.
   */
  delete?(node: string, id: string, context: RequestContext, position?: string): Promise<Deletion>;
  /** For a peer that declares its operations at run time: whether it accepts `delete`. The default is true. */
  supportsDelete?(node: string, context: RequestContext): Promise<boolean>;
  /** Reads from the current primary. */
  readPage(node: string, request: PageRequest, context: RequestContext): Promise<Page>;
  /** If this is absent, the client counts the jobs of a list. */
  countJobs?(node: string, context: RequestContext): Promise<number>;
  /** Tells which of up to `limit` ids exist. If this is absent, or there are more ids, the client searches a list. */
  readonly find?: { limit: number; among(node: string, ids: string[], context: RequestContext): Promise<string[]> };
  /** Deletes some or all of the scope's jobs. It is called until `done`, with a new deadline each time. */
  purge(node: string, context: RequestContext): Promise<{ removed: number; done: boolean }>;
  /** Every node, in an order that does not change. One that is silent for `memberTimeoutMs` is down. */
  listMembers(context: RequestContext): Promise<Member[]>;
  describeCluster?(node: string, context: RequestContext): Promise<ClusterDescription>;
  /** Identifiers that were generated when the cluster was created. A new cluster shares none of them. */
  getInstanceIds?(node: string, context: RequestContext): Promise<string[]>;
  /** For a system that lists a cancelled job only for some time: how long, and the setting that says so. */
  getCancelledRetention?(node: string, context: RequestContext): Promise<{ retentionMs: number; setting: string }>;
  /** For a limit that the cluster's other users share: how much of it is in use. */
  readUsage?(node: string, context: RequestContext): Promise<Usage>;
  /** Absent where replicas cannot be read. */
  readonly replicas?: ReplicaReader;
  /** A list can show one stored job twice. Without this, a repeated id is a duplicated job. */
  readonly mayRepeatJobs?: boolean;
  /** A list does not return the submitted command, so payloads are not checked. */
  readonly omitsPayloads?: boolean;
  close?(): void;
}

export const memberTimeoutMs = 1000;
