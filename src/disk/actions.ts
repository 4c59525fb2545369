/** The actions that the fault-injecting disk offers to a soak, and what it reports about them. */

import * as v from "valibot";
import { count, createList, nodeNumber, time } from "../platform/schema.ts";

export interface PowerCutOptions {
  /** Selects how many of the pending directory changes survive. The default is 0. */
  seed?: number;
  /** Under `strict`, only a sync of a directory makes its entries durable. By default any sync does, as on ext4. */
  directoryModel?: "strict";
}

/** An action without its nodes. Several actions of one type can be in place at once, on different nodes. */
export type DiskActionParameters =
  /** Kills every process of the nodes and discards their unsynced data, or all but a seeded prefix. Reverted as `kill` is. */
  | ({ type: "power-cut"; tornWriteSeed?: number } & PowerCutOptions)
  /** The next sync fails with EIO, and its data never becomes durable. Reverting disarms it. */
  | { type: "fsync-error" }
  /** Writes fail with ENOSPC. Reverting frees the space. */
  | { type: "disk-full" }
  /** Damages a data file of a stopped node. Reverting restores the file, and starts nothing. */
  | { type: "corrupt-file"; damage: "flip-bit" | "truncate"; seed: number }
  /**
   * Arms a crash at `site`, also on a stopped node. After the nodes have passed the site `skipCount` times, the next one
   * to reach it is held for `holdMs`. Then that node is killed, or all nodes lose power. Reverting disarms it, and waits
   * for a crash that has begun.
   */
  | ({
      type: "crash-point";
      site: string;
      crash: "kill" | "power-cut";
      holdMs: number;
      skipCount?: number;
    } & PowerCutOptions);

export type DiskAction = DiskActionParameters & { nodes: { number: number }[] };

const createOptionalList = <Item>(item: v.GenericSchema<Item>) => v.optional(createList(item, 100_000));
/** `node` is absent for a path in the shared directory. */
const location = { node: v.optional(nodeNumber), path: v.string() };

/** `msSinceSync` is absent when the file was never synced. */
const unsyncedFile = v.object({ ...location, byteCount: count, msSinceSync: v.optional(time) });

/**
 * A directory change that a power cut undid. `create` includes `mkdir`, and `unlink` includes `rmdir`. The path of a
 * rename or a link is the new name.
 */
const lostEntry = v.object({ ...location, operation: v.picklist(["create", "rename", "link", "unlink"]) });

export const diskEffectSchema = v.object({
  /** When a crash point was reached. */
  reachedAt: v.optional(time),
  /** The nodes that a crash point killed. */
  crashedNodes: createOptionalList(nodeNumber),
  unsyncedFiles: createOptionalList(unsyncedFile),
  /** Oldest first. Absent when the power cut undid no directory change. */
  lostEntries: createOptionalList(lostEntry),
  damagedFile: v.optional(v.object({ node: nodeNumber, path: v.string(), offset: count })),
  /** What a finding under this action assumes, as sentences. */
  assumptions: createOptionalList(v.string()),
  /** Why a round that passes under this action has not tested it, with the remedy. A finding still stands. */
  untestedReason: v.optional(v.string()),
});

export type UnsyncedFile = v.InferOutput<typeof unsyncedFile>;
export type LostEntry = v.InferOutput<typeof lostEntry>;
export type DiskEffect = v.InferOutput<typeof diskEffectSchema>;

/** A crash site, and how many times a node reached it. */
export interface SiteCount {
  site: string;
  count: number;
}
