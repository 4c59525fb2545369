import { getActiveMs } from "../platform/clock.ts";
import { createUsageError } from "../platform/status.ts";
import type { Acknowledgement, Backend, Job, Member, Submission, Usage } from "./backend.ts";
import { ClusterError, isRefusal, rethrowAsUnapplied } from "./errors.ts";
import { CallGroup, type CallOptions, type SendRequest } from "./failover.ts";
import { canonicalizeId } from "./ids.ts";
import { type FetchPage, JobCollector, scanList } from "./list.ts";
import type { ClusterUrl, System } from "./url.ts";

const usageIntervalMs = 1000;
const isNearLimit = (usage?: Usage): boolean =>
  usage !== undefined && usage.limit > 0 && usage.used > 0.9 * usage.limit;

export const getDefaultTimeoutMs = (url: ClusterUrl): number => url.system.timeoutMs ?? 5000;

/** Returns those of `ids`, which are canonical, that the cluster does not have. */
export type Finder = (ids: string[]) => Promise<string[]>;

/**
 * Returns the ids that `node` did not find. Throws if `foundIds` has an id that was not requested, because the reply
 * may then belong to another request.
 */
export function getMissingIds(node: string, ids: string[], foundIds: string[]): string[] {
  if (foundIds.length === ids.length && foundIds.every((id, index) => id === ids[index])) return [];
  const presentIds = new Set(foundIds.map((id) => canonicalizeId(id) ?? ""));
  if (presentIds.isSubsetOf(new Set(ids))) return ids.filter((id) => !presentIds.has(id));
  throw new ClusterError("bad-reply", `${node} found a job that was not in the request`);
}

export interface DeleteResult {
  /**
   * `acked`: the job was removed, and must not exist. `refused`: no attempt removed it, so it must still exist.
   * `unknown`: an attempt may have removed it, or still may.
   */
  outcome: "acked" | "refused" | "unknown";
  /** The `Member.address` of the node that acknowledged the delete, where that is known. */
  node?: string;
  /** The cluster answered, and an earlier attempt may have been applied too. */
  isResent?: boolean;
  /** Absent if the cluster answered. An outcome other than `acked` then means that it replied `removed: 0`. */
  error?: ClusterError;
}

/** A cluster of any system. A method either returns the cluster's answer or throws; it never guesses. */
export class Client {
  readonly url: ClusterUrl;
  readonly system: System;
  readonly timeoutMs: number;
  /** Exposed so that callers can see which operations it has. Send requests through `call` or `callMember`. */
  readonly backend: Backend;
  readonly #calls = new CallGroup();
  readonly #submitOptions: CallOptions;
  #preferredNode: string;
  #usage?: Usage;
  #nextUsageReadAt = getActiveMs() + usageIntervalMs;

  static async open(url: ClusterUrl, timeoutMs = getDefaultTimeoutMs(url)): Promise<Client> {
    const { openBackend } = await url.system.load();
    return new Client(url, timeoutMs, await openBackend(url, timeoutMs));
  }

  private constructor(url: ClusterUrl, timeoutMs: number, backend: Backend) {
    this.url = url;
    this.system = url.system;
    this.timeoutMs = timeoutMs;
    this.backend = backend;
    const { nodes, retryAfterMs, isSubmitIdempotent: isIdempotent } = backend;
    this.#submitOptions = { nodes, retryAfterMs, isIdempotent, timeoutMs, pollIntervalMs: url.system.pollIntervalMs };
    this.#preferredNode = nodes[0] as string;
  }

  /** Resolves when the job is acknowledged. `isResent` is set when more than one attempt may take effect. */
  async submit(job: Submission): Promise<Acknowledgement & { isResent: boolean }> {
    const { backend, url } = this;
    if (job.elements && !this.system.supportsArrays)
      throw createUsageError(`${url.scheme} has no job arrays; leave out -a`);
    if (backend.readUsage) await this.#verifyHeadroom(backend.readUsage);
    const submitJob: SendRequest<Acknowledgement> = (node, context) => backend.submit(node, job, context);
    const { answer, node, isResent } = await this.#calls.start(submitJob, this.#preferredNode, this.#submitOptions);
    this.#preferredNode = node;
    const { id, position } = answer;
    // The other id is left out of the message, where a script might take it for a JobId.
    if (id !== job.id && canonicalizeId(id) !== canonicalizeId(job.id))
      throw new ClusterError("bad-reply", `${node} acknowledged an id other than the one sent`);
    return { id, node: answer.node ?? this.#getAddress(node), position, isResent };
  }

  /** Refuses a submit when a shared limit is almost reached, so that a load never stops the cluster's other users. */
  async #verifyHeadroom(readUsage: SendRequest<Usage>): Promise<void> {
    if (getActiveMs() >= this.#nextUsageReadAt) {
      this.#nextUsageReadAt = getActiveMs() + usageIntervalMs;
      // Submits do not wait for the read, which would add to their measured latency, unless they are being refused.
      const read = this.callMember(this.#preferredNode, readUsage).then(
        (usage) => (this.#usage = usage),
        () => {},
      );
      if (isNearLimit(this.#usage)) await read;
    }
    if (!this.#usage || !isNearLimit(this.#usage)) return;
    const { used, limit, description } = this.#usage;
    throw new ClusterError("refused", `${used} of ${limit} ${description} are in use; the rest is left to other users`);
  }

  /** An entry of `Backend.nodes` can be a description, such as "the PostgreSQL primary", instead of an address. */
  #getAddress(node: string): string | undefined {
    return !this.system.isAdapter && this.url.masters.includes(node) ? node : undefined;
  }

  async supportsDelete(): Promise<boolean> {
    const { backend } = this;
    if (!backend.delete) return false;
    return backend.supportsDelete ? this.call(backend.supportsDelete.bind(backend)) : true;
  }

  /** Deletes one job, with the retry rules of a submit. `position` is that of the job's acknowledgement. */
  async deleteJob(id: string, position?: string): Promise<DeleteResult> {
    const sendDelete = this.backend.delete?.bind(this.backend);
    if (!sendDelete) throw createUsageError(`${this.system.name} cannot delete a single job`);
    try {
      const { answer, node, isResent } = await this.#calls.start(
        (node, context) => sendDelete(node, id, context, position),
        this.#preferredNode,
        this.#submitOptions,
      );
      this.#preferredNode = node;
      if (answer.removed > 0) return { outcome: "acked", node: answer.node ?? this.#getAddress(node), isResent };
      return { outcome: isResent ? "unknown" : "refused", isResent };
    } catch (error) {
      if (!(error instanceof ClusterError)) throw error;
      return { outcome: error.maybeApplied ? "unknown" : "refused", error };
    }
  }

  async probe(timeoutMs = this.timeoutMs): Promise<void> {
    // A probe is cheap, so it can be repeated sooner than other requests.
    const retryAfterMs = this.backend.retryAfterMs && Math.min(this.backend.retryAfterMs, 500);
    await this.call((node, context) => this.backend.probe(node, context), { timeoutMs, retryAfterMs });
  }

  /** Sends the next request to `address` first, if requests can go there. */
  preferNode(address: string): void {
    if (this.backend.nodes.includes(address)) this.#preferredNode = address;
  }

  /** Every job of the scope that is not cancelled, with its canonical id. */
  async listJobs(): Promise<Job[]> {
    return [...(await this.#collectJobs(false)).values()];
  }

  createPageFetcher(idsOnly: boolean): FetchPage {
    return (after) =>
      this.call(async (node, context) => ({
        node,
        ...(await this.backend.readPage(node, { after, idsOnly }, context)),
      }));
  }

  async #collectJobs(idsOnly: boolean): Promise<Map<string, Job>> {
    return (await scanList(this.createPageFetcher(idsOnly), () => new JobCollector())).jobs;
  }

  async countJobs(): Promise<number> {
    const countJobs = this.backend.countJobs?.bind(this.backend);
    return countJobs ? this.call(countJobs) : (await this.#collectJobs(true)).size;
  }

  /** A finder may answer from one list, read at its first use. Create a new one for a new answer. */
  createFinder(): Finder {
    const { find } = this.backend;
    let listedJobs: Promise<Map<string, Job>> | undefined;
    return async (ids) => {
      if (find && !listedJobs && ids.length <= find.limit)
        return this.call(async (node, context) => getMissingIds(node, ids, await find.among(node, ids, context)));
      listedJobs ??= this.#collectJobs(true);
      const jobs = await listedJobs;
      return ids.filter((id) => !jobs.has(id));
    };
  }

  /** Resolves to the number of jobs removed. */
  async purge(): Promise<number> {
    let removedCount = 0;
    try {
      for (;;) {
        // A second copy of a purge could arrive late and delete newer jobs, so it goes to one probed node at a time.
        await this.probe().catch(rethrowAsUnapplied);
        const { removed, done } = await this.call((node, context) => this.backend.purge(node, context), {
          isIdempotent: false,
        });
        removedCount += removed;
        if (done) return removedCount;
      }
    } catch (error) {
      throw removedCount && error instanceof ClusterError ? error.withMaybeApplied(true) : error;
    }
  }

  /** A silent node is listed as down. The default timeout is at least 3 s, so that there is time to detect one. */
  listMembers(timeoutMs = Math.max(this.timeoutMs, 3000)): Promise<Member[]> {
    // An adapter's call may hang in its client library, and must not use up the whole of a long wait.
    const retryAfterMs = this.backend.retryAfterMs && this.timeoutMs;
    const options = { timeoutMs, retryAfterMs, isSingleAttempt: false };
    return this.callMember("the cluster", (_, context) => this.backend.listMembers(context), options);
  }

  /** Empty if the system has no `Backend.getInstanceIds`, or the user may not read them. */
  async getInstanceIds(): Promise<string[]> {
    const { getInstanceIds } = this.backend;
    if (!getInstanceIds) return [];
    return this.call(getInstanceIds).catch((error) => (isRefusal(error) ? [] : Promise.reject(error)));
  }

  /** Ends every request in flight. */
  close(): void {
    this.#calls.close();
    this.backend.close?.();
  }

  /** Sends a request, by default an idempotent one, with failover. */
  async call<Answer>(sendRequest: SendRequest<Answer>, overrides?: Partial<CallOptions>): Promise<Answer> {
    const options = { ...this.#submitOptions, isIdempotent: true, ...overrides };
    const { answer, node } = await this.#calls.start(
      sendRequest,
      overrides?.nodes?.[0] ?? this.#preferredNode,
      options,
    );
    if (!overrides?.nodes) this.#preferredNode = node;
    return answer;
  }

  /** Sends a request to `address` alone, by default once. */
  callMember<Answer>(
    address: string,
    sendRequest: SendRequest<Answer>,
    overrides?: Partial<CallOptions>,
  ): Promise<Answer> {
    return this.call(sendRequest, { nodes: [address], retryAfterMs: undefined, isSingleAttempt: true, ...overrides });
  }
}
