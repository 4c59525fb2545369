/** One correct node of the reference cluster. It stores jobs, and never runs them. */

import { type Denial, maxFindIds, type Reply, type Request, type Results } from "../backends/xce/wire.ts";
import { canonicalizeId, type JobId, maxElements, parseId } from "../client/ids.ts";
import { getErrorMessage } from "../platform/status.ts";
import { Heartbeat, writePid } from "./node-files.ts";
import { isBusyError, type Lease, type NewJob, Store } from "./store.ts";

export interface NodeOptions {
  dir: string;
  /** Its index in `masters`, from 1. */
  node: number;
  masters: string[];
  log(message: string): void;
}

export type Respond = (reply: Reply) => void;

export interface Submit extends NewJob {
  id: string;
  respond: Respond;
}

interface Deletion {
  scope: string;
  number: string;
  respond: Respond;
}

const createRefusal = (message: string): Denial => ({ status: "error", message });

export class Controller {
  protected readonly options: NodeOptions;
  protected readonly store: Store;
  /** The term in which this process took the lease. */
  protected term?: number;
  /** The reply to every request while this node is not the primary. */
  #denial?: Denial = { status: "not-ready" };
  readonly #pendingSubmits: Submit[] = [];
  readonly #pendingDeletions: Deletion[] = [];
  readonly #nodeHeartbeats: Heartbeat[];
  /** Renewed only by the lease's holder. With the node's own heartbeat, a restart would revive a lease that nobody holds. */
  readonly #leaseHeartbeat: Heartbeat;

  constructor(options: NodeOptions) {
    this.options = options;
    this.store = new Store(options.dir);
    this.#nodeHeartbeats = options.masters.map((_, index) => new Heartbeat(options.dir, `node-${index + 1}`));
    this.#leaseHeartbeat = new Heartbeat(options.dir, "lease");
  }

  start(): void {
    this.register();
    this.tick();
  }

  protected register(): void {
    writePid(this.options.dir, this.options.node);
  }

  /** Renews the heartbeats and updates the role. It must be called many times within the heartbeat timeout. */
  tick(): void {
    const { node, masters } = this.options;
    this.#nodeHeartbeats[node - 1]?.renew();
    const hasQuorum = this.#nodeHeartbeats.filter((heartbeat) => heartbeat.isFresh).length > masters.length / 2;
    if (hasQuorum && this.#isLeaseVacant(this.store.getLease())) this.#claimLease();
    const lease = this.store.getLease();
    const primary = masters[lease.node - 1];
    if (lease.term === this.term) {
      this.#leaseHeartbeat.renew();
      this.#setRole(hasQuorum ? undefined : { status: "no-master" });
    } else if (primary && lease.node !== node && this.#leaseHeartbeat.isFresh) {
      this.#setRole({ status: "redirect", primary });
    } else this.#setRole({ status: "no-master" });
  }

  #setRole(denial?: Denial): void {
    const formatRole = (role?: Denial): string =>
      role?.status === "redirect" ? `following ${role.primary}` : (role?.status ?? `primary in term ${this.term}`);
    if (formatRole(denial) !== formatRole(this.#denial)) this.options.log(formatRole(denial));
    this.#denial = denial;
  }

  #isLeaseVacant(lease: Lease): boolean {
    return lease.term !== this.term && !this.#leaseHeartbeat.isFresh && this.mayReplace(lease);
  }

  protected mayReplace(_lease: Lease): boolean {
    return true;
  }

  #claimLease(): void {
    try {
      const term = this.store.runLocked(() => {
        const lease = this.store.getLease();
        if (!this.#isLeaseVacant(lease)) return undefined;
        this.store.setLease({ term: lease.term + 1, node: this.options.node });
        this.#leaseHeartbeat.renew();
        return lease.term + 1;
      }, 0);
      if (term) this.startTerm(term);
    } catch (error) {
      // The node that holds the write lock is alive, and is the primary or about to become it.
      if (!isBusyError(error)) throw error;
    }
  }

  protected startTerm(term: number): void {
    this.term = term;
  }

  handleRequest(request: Request, respond: Respond): void {
    // The database is shared, so a follower's copy is the same file.
    const isReplicaRead = (request.op === "list" || request.op === "find") && request.replica;
    const denial = isReplicaRead && this.#denial?.status === "redirect" ? undefined : this.#denial;
    const reply = denial ?? this.#serveRequest(request, respond);
    if (reply) respond(reply);
  }

  #serveRequest(request: Request, respond: Respond): Reply | undefined {
    const { scope } = request;
    switch (request.op) {
      case "submit": {
        const { id, elements, command } = request;
        const parsed = parseId(id);
        if (!parsed || parsed.element) return createRefusal("the id is malformed");
        if (elements && elements > maxElements) return createRefusal(`an array has at most ${maxElements} elements`);
        if (command.length > 2 ** 20) return createRefusal("the command is longer than 1 MiB");
        this.submit({ id, scope, number: parsed.number, elements, command, respond });
        return undefined;
      }
      case "delete": {
        const parsed = parseId(request.id);
        if (!parsed) return createRefusal("the id is malformed");
        if (parsed.element) return createRefusal("an element of an array cannot be deleted");
        this.#scheduleCommit();
        this.#pendingDeletions.push({ scope, number: parsed.number, respond });
        return undefined;
      }
      case "list":
        return { status: "ok", ...this.list(scope, Number(request.after) || 0, Math.min(request.limit, maxFindIds)) };
      case "find": {
        if (request.ids.length === 0) return { status: "ok", found: [], operations: ["delete"] };
        if (request.ids.length > maxFindIds) return createRefusal(`find takes at most ${maxFindIds} ids`);
        // Sorted ids read the index in one pass, which takes a third less time on a million jobs.
        const ids = request.ids.toSorted().map(parseId);
        if (ids.includes(undefined)) return createRefusal("an id is malformed");
        const absent = this.findAbsent(scope, ids as JobId[]);
        const found = absent.size ? request.ids.filter((id) => !absent.has(canonicalizeId(id) as string)) : request.ids;
        return { status: "ok", found };
      }
      case "purge":
        this.#commitPending();
        return this.writeFenced(() => ({ status: "ok", removed: this.purge(scope) }));
    }
  }

  protected list(scope: string, after: number, limit: number): Results["list"] {
    return this.store.list(scope, after, limit);
  }

  protected purge(scope: string): number {
    return this.store.purge(scope);
  }

  protected findAbsent(scope: string, ids: JobId[]): Set<string> {
    return this.store.findAbsent(scope, ids);
  }

  protected deleteJob(scope: string, number: string): number {
    return this.store.deleteJob(scope, number);
  }

  protected submit(job: Submit): void {
    this.#scheduleCommit();
    this.#pendingSubmits.push(job);
  }

  /** Submits and deletes that arrive together share one commit, and so one sync. */
  #scheduleCommit(): void {
    if (this.#pendingSubmits.length + this.#pendingDeletions.length === 0) setImmediate(() => this.#commitPending());
  }

  #commitPending(): void {
    const [jobs, deletions] = [this.#pendingSubmits.splice(0), this.#pendingDeletions.splice(0)];
    if (jobs.length + deletions.length === 0) return;
    let removedCounts: number[] = [];
    const denial = this.writeFenced(() => {
      this.store.insert(jobs);
      removedCounts = deletions.map(({ scope, number }) => this.deleteJob(scope, number));
      return undefined;
    });
    for (const { id, respond } of jobs) respond(denial ?? { status: "ok", id });
    for (const [index, { respond }] of deletions.entries())
      respond(denial ?? { status: "ok", removed: removedCounts[index] as number });
  }

  /** Writes only if the lease is still this node's inside the transaction. A node that was paused may have lost it. */
  protected writeFenced<Result>(write: () => Result): Result | Denial {
    try {
      return this.store.runLocked((): Result | Denial => {
        if (this.store.getLease().term !== this.term) return { status: "no-master" };
        const startedAt = performance.now();
        const result = write();
        // A long write has delayed the heartbeat, and a follower would take over as soon as the lock is free.
        if (performance.now() - startedAt > 50) this.#leaseHeartbeat.renew();
        return result;
      });
    } catch (error) {
      this.options.log(`cannot write: ${getErrorMessage(error)}`);
      return isBusyError(error) ? { status: "no-master" } : createRefusal(getErrorMessage(error));
    }
  }
}
