/**
 * Names the crash sites and counts the visits to them. A name means the same operation on each node and in each run, such
 * as `write member/wal/#-#.wal`, `rename SHARED_DIR/job_state` or `create snap/#.snap after rename #.snap.db`.
 */

import type { SiteCount } from "./actions.ts";
import { decodeName, type Inode, type Link } from "./inodes.ts";

const uuid = /[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/gi;
const hexId = /^([0-9a-f]{8,}|[a-f]*\d[0-9a-f]*)$/i;
/** Six or more characters, with a letter after a digit, or in mixed case that is not one capitalized word. */
const randomId = /^(?=.{6})(.*\d[a-zA-Z]|(?=.*[a-z]).+[A-Z])/;
/** The id in the name of a Raft group of NATS, such as `S-R3F-yeIKhJk2`, which may by chance read as a word. */
const natsGroupId = /(?<=^[SC]-R\d+[FM]-)\w+/;

const maskWord = (word: string): string => (hexId.test(word) || randomId.test(word) ? "#" : word.replace(/\d+/g, "#"));

/** Replaces the numbers and the ids in a file's name with `#`. */
export const maskName = (name: string): string =>
  name
    .replace(uuid, "#")
    .replace(natsGroupId, "#")
    .replace(/\btmp\w{6,}/, "tmp#")
    .replace(/[0-9a-z]+/gi, maskWord);

/** The random part of a name from mkstemp(3) may be any run of six or more characters, even one that reads as a word. */
const maskTemporaryName = (name: string): string => maskName(name.replace(/(?!tmp\w{6})\b\w{6,}/g, "#"));

const maxSiteCount = 1000;
/** A directory that gets this many different masked names after start-up has random names that no mask recognizes. */
const maxNewNameCount = 32;
const maxContextCount = 4;
const contextTimeoutMs = 1000;
const probeLifetimeMs = 250;
const directoryOperations = ["create", "rename", "link", "unlink"];

/** The visits of one node to one site in one context. */
interface Visits extends SiteCount {
  path: string;
  context?: string;
}

/** The latest change of a directory's entries, which is the context of the next one. */
interface LastChange {
  operation: string;
  link: Link;
  name: string;
  changedAtMs: number;
  /** What must be undone if the change turns out to have created a probe file. */
  visits: Visits[];
  previous?: LastChange;
}

export class SiteRecorder {
  /** By node, and then by the site's name with its context. */
  readonly #visits: Map<number, Map<string, Visits>>;
  readonly #maskedNames = new WeakMap<Link, string>();
  /** The masked paths that existed after start-up. Their names are known not to be random. */
  readonly #initialPaths = new Set<string>();
  /** By masked directory, the other masked names that it has had. */
  readonly #newNames = new Map<string, Set<string>>();
  /** By site, how many times the nodes have reached it in each context. */
  readonly #contexts = new Map<string, Map<string | undefined, number>>();
  #lastChanges = new WeakMap<Inode, LastChange>();

  constructor(nodes: number[]) {
    this.#visits = new Map(nodes.map((node) => [node, new Map()]));
  }

  /** Records that `operation` is about to be applied to `link`. Returns the names by which a crash point can select it. */
  recordVisit(operation: string, link: Link): string[] {
    const directory = this.#maskDirectory(link.parent);
    if (directory === undefined) return [];
    const name = this.#maskEntry(directory, link);
    const site = `${operation} ${directory}${name}`;
    const nowMs = performance.now();
    const last = this.#lastChanges.get(link.parent);
    const ageMs = nowMs - (last?.changedAtMs ?? 0);
    const isNewFile = last?.link === link && last.operation === "create" && ageMs < probeLifetimeMs;
    if (isNewFile && operation === "unlink" && link.parent.children?.get(link.name)?.syncedAtMs === undefined) {
      // A file that is deleted at once and was never synced only tests the directory, so a crash there finds nothing.
      for (const visits of last.visits) visits.count--;
      if (last.previous) this.#lastChanges.set(link.parent, last.previous);
      else this.#lastChanges.delete(link.parent);
      return [site];
    }
    const isChange = directoryOperations.includes(operation);
    const hasContext = isChange && last && last.name !== name && ageMs < contextTimeoutMs;
    const context = hasContext ? `${last.operation} ${last.name}` : undefined;
    const visits = this.#countVisit(link.parent.volume.node, { site, path: directory + name, context, count: 0 });
    // Servers remove old files in the background at any moment, so a removal says nothing about the next change.
    if (isChange && operation !== "unlink") {
      const previous = last && { ...last, previous: undefined };
      this.#lastChanges.set(link.parent, { operation, link, name, changedAtMs: nowMs, visits, previous });
    } else if (isNewFile) last.visits.push(...visits);
    // A user who names a site may spell out a name that is masked only because it could be random.
    return [site, formatSite(site, context), `${operation} ${directory}${this.#maskedNames.get(link)}`];
  }

  /** A site's name includes its context only if another context, or the lack of one, is at least as frequent. */
  takeSites(node: number): SiteCount[] {
    const counts = new Map<string, number>();
    for (const { site, path, context, count } of this.#visits.get(node)?.values() ?? []) {
      if (count <= 0 || this.#hasRandomName(path)) continue;
      const contexts = [...(this.#contexts.get(site) ?? [])];
      const ownCount = this.#contexts.get(site)?.get(context) ?? Number.POSITIVE_INFINITY;
      const isRare = contexts.some(([other, otherCount]) => other !== context && otherCount >= ownCount);
      const name = formatSite(site, isRare ? context : undefined);
      counts.set(name, (counts.get(name) ?? 0) + count);
    }
    this.#visits.get(node)?.clear();
    return [...counts].map(([site, count]) => ({ site, count }));
  }

  /** Forgets the sites of the first start-up, at which no round can crash, and records the names that it left. */
  endStartUp(inodes: Inode[]): void {
    for (const map of [this.#newNames, this.#contexts, ...this.#visits.values()]) map.clear();
    this.#lastChanges = new WeakMap();
    // A temporary file that is still open is about to get another name.
    const links = inodes.flatMap(({ links, openHandles }) =>
      links.filter((link) => !link.isTemporary || !openHandles.size),
    );
    const maskPath = ({ parent, name }: Link): string =>
      (parent === parent.volume.root ? this.#maskDirectory(parent) : `${maskPath(parent.links[0] as Link)}/`) +
      maskName(decodeName(name));
    for (const link of links) this.#initialPaths.add(maskPath(link));
  }

  /** Counts the visit for `node`, or for every node if it is in the shared directory, where the node is unknown. */
  #countVisit(node: number | undefined, first: Visits): Visits[] {
    const { site, context } = first;
    const key = formatSite(site, context);
    const contexts = this.#contexts.get(site) ?? new Map<string | undefined, number>();
    if (contexts.size < maxContextCount || contexts.has(context))
      contexts.set(context, (contexts.get(context) ?? 0) + 1);
    if (this.#contexts.size < maxSiteCount) this.#contexts.set(site, contexts);
    const counted: Visits[] = [];
    for (const [number, visitsByKey] of this.#visits) {
      if (number !== (node ?? number) || (visitsByKey.size >= maxSiteCount && !visitsByKey.has(key))) continue;
      const visits = visitsByKey.get(key) ?? { ...first };
      visitsByKey.set(key, visits);
      visits.count++;
      counted.push(visits);
    }
    return counted;
  }

  /** Ends with a slash, unless it is empty. `undefined` for a directory that has been removed. */
  #maskDirectory({ volume, links: [link], id }: Inode): string | undefined {
    if (id === volume.root.id) return volume.node ? "" : "SHARED_DIR/";
    const parent = link && this.#maskDirectory(link.parent);
    return link && parent !== undefined ? `${parent}${this.#maskEntry(parent, link)}/` : undefined;
  }

  #maskEntry(directory: string, link: Link): string {
    const maskedName = this.#maskedNames.get(link) ?? maskName(decodeName(link.name));
    this.#maskedNames.set(link, maskedName);
    if (this.#initialPaths.has(directory + maskedName)) return maskedName;
    const name = link.isTemporary ? maskTemporaryName(decodeName(link.name)) : maskedName;
    const newNames = this.#newNames.get(directory) ?? new Set();
    if (newNames.size < maxNewNameCount) this.#newNames.set(directory, newNames.add(name));
    return newNames.size < maxNewNameCount ? name : "*";
  }

  /** Whether `path` was recorded before one of its directories turned out to have random names, and is `*` by now. */
  #hasRandomName(path: string): boolean {
    return [...path.matchAll(/[^/]+/g)].some(({ 0: name, index }) => {
      const newNames = this.#newNames.get(path.slice(0, index));
      return newNames?.size === maxNewNameCount && newNames.has(name);
    });
  }
}

const formatSite = (site: string, context?: string): string => (context ? `${site} after ${context}` : site);
