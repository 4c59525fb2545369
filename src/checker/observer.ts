/** Reads every replica of a cluster, again and again, and keeps what the reads agree on. */

import type { Member } from "../client/backend.ts";
import type { Client } from "../client/client.ts";
import { ClusterError } from "../client/errors.ts";
import type { JournalFollower } from "../journal/reader.ts";
import { getActiveMs } from "../platform/clock.ts";
import { addSnapshot, type Observation, type ObservedReplica } from "./anomalies.ts";
import type { ReplicaSummary } from "./check-result.ts";
import type { History } from "./history.ts";
import { readSnapshot, UnreadableReplicaError } from "./read-replica.ts";

export interface MemberRead {
  address: string;
  isPrimary: boolean;
  state: ReplicaSummary["state"];
  /** Why the member counts as down. */
  errorDetail?: string;
  replica?: ObservedReplica;
}

export interface ClusterRead {
  members: MemberRead[];
  /** The replicas that were read. At least one is a primary. */
  replicas: ObservedReplica[];
  /** One primary was read, and held its role throughout. If not, a job that it lacks is no proof of loss. */
  isPrimaryStable: boolean;
}

const getPrimaries = (members: Member[]): string[] =>
  members.flatMap(({ role, address }) => (role === "primary" ? address : []));

export class ClusterObserver {
  readonly #client: Client;
  readonly #history: History;
  readonly #followers: JournalFollower[];
  readonly #isFull: boolean;
  /** By address. The key `undefined` stands for whichever node is primary. */
  readonly #observations = new Map<string | undefined, Observation>();
  #primaries: string[] = [];

  constructor(client: Client, history: History, followers: JournalFollower[], isFull: boolean) {
    this.#followers = followers;
    this.#client = client;
    this.#history = history;
    this.#isFull = isFull;
  }

  /** Reads each replica that has not yet matched the history. It throws when no primary answers. */
  async readCluster(): Promise<ClusterRead> {
    const client = this.#client;
    const members = await this.#listMembers();
    this.#setPrimaries(getPrimaries(members));
    const primaries = this.#primaries;
    if (primaries[0]) client.preferNode(primaries[0]);
    const isRepeat = this.#observations.size > 0;
    // A primary that was just elected answers a probe only once it has applied its log.
    if (isRepeat && members.length > 0) await client.probe();
    const position = isRepeat && primaries.length === 1 ? await this.#getPosition(primaries[0] as string) : undefined;

    const memberReads = await Promise.all(
      members.map((member) => this.#readMember(member, primaries.includes(member.address), position)),
    );
    const replicas = memberReads.flatMap(({ replica }) => replica ?? []);
    // A node's own copy can be read without a quorum, so a probe must show that the cluster really has a primary.
    if (replicas.some((replica) => replica.isPrimary)) await client.probe();
    else replicas.push({ isPrimary: true, observation: await this.#observe(undefined, false) });

    let isPrimaryStable = memberReads.every((read) => !read.isPrimary || read.replica);
    if (members.length > 0 && replicas.some(({ observation }) => !observation.isClean)) {
      this.#setPrimaries(getPrimaries(await this.#listMembers()));
      isPrimaryStable &&= this.#primaries === primaries;
    }
    return { members: memberReads, replicas, isPrimaryStable };
  }

  async #listMembers(): Promise<Member[]> {
    if (!this.#client.backend.replicas) return [];
    // Credentials that can read jobs may be unable to list members. Only --full needs the members.
    return this.#client
      .listMembers()
      .catch((error) => (!this.#isFull && error instanceof ClusterError && error.isFinal ? [] : Promise.reject(error)));
  }

  /** A new primary may still be catching up, so the settle time starts again. */
  #setPrimaries(primaries: string[]): void {
    if (String(primaries) === String(this.#primaries)) return;
    this.#primaries = primaries;
    this.#observations.clear();
  }

  async #getPosition(address: string): Promise<bigint | undefined> {
    const { replicas } = this.#client.backend;
    const getPosition = replicas?.getPosition?.bind(replicas);
    if (!getPosition) return undefined;
    return this.#client
      .callMember(address, getPosition)
      .catch((error) => (error instanceof ClusterError ? undefined : Promise.reject(error)));
  }

  async #readMember(member: Member, isPrimary: boolean, primaryPosition?: bigint): Promise<MemberRead> {
    const { address, role, isExempt, unhealthyReason } = member;
    if (isExempt && !isPrimary) return { address, isPrimary, state: "exempt" };
    if (role === "down" || role === "starting") return { address, isPrimary, state: "down", errorDetail: `is ${role}` };
    try {
      const observation = await this.#observe(address, true, isPrimary ? undefined : primaryPosition).catch((error) =>
        isPrimary && error instanceof UnreadableReplicaError ? this.#observe(address, false) : Promise.reject(error),
      );
      const replica = { address, isPrimary, isUnhealthy: unhealthyReason !== undefined, observation };
      return { address, isPrimary, state: "compared", replica };
    } catch (error) {
      if (error instanceof UnreadableReplicaError) return { address, isPrimary, state: "unreadable" };
      if (!(error instanceof ClusterError) || (isPrimary && error.isFinal)) throw error;
      return { address, isPrimary, state: "down", errorDetail: `cannot be read (${error.message})` };
    }
  }

  async #observe(address: string | undefined, isOwnCopy: boolean, primaryPosition?: bigint): Promise<Observation> {
    const previous = this.#observations.get(address);
    if (previous?.isClean) return previous;
    const position = address && primaryPosition !== undefined ? await this.#getPosition(address) : undefined;
    const isCaughtUp = position !== undefined && position >= (primaryPosition as bigint);
    const startedAt = getActiveMs();
    const snapshot = await readSnapshot(
      this.#client,
      this.#history,
      this.#isFull,
      isOwnCopy ? address : undefined,
      previous,
    );
    this.#addNewDeletes();
    const observation = addSnapshot(previous, snapshot, { startedAt, endedAt: getActiveMs(), isCaughtUp });
    this.#observations.set(address, observation);
    return observation;
  }

  /**
   * A load that is still running may have deleted jobs since the history was read. It journals each delete before it
   * sends it, so every delete that a finished read could have seen is in the file by now.
   */
  #addNewDeletes(): void {
    for (const follower of this.#followers)
      for (const entry of follower.readEntries()) if (entry.outcome === "deleting") this.#history.addEntry(entry);
  }
}
