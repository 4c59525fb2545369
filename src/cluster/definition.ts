/** Finds the text of a cluster file: a built-in one, or a user's. */

import { isUtf8 } from "node:buffer";
import { existsSync, readFileSync, statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { parseDocument } from "yaml";
import bullmq from "../../clusters/bullmq.yaml" with { type: "text" };
import etcd from "../../clusters/etcd.yaml" with { type: "text" };
import nats from "../../clusters/nats.yaml" with { type: "text" };
import natsQueue from "../../clusters/nats-queue.yaml" with { type: "text" };
import nomad from "../../clusters/nomad.yaml" with { type: "text" };
import pgBoss from "../../clusters/pg-boss.yaml" with { type: "text" };
import postgres from "../../clusters/postgres.yaml" with { type: "text" };
import rabbitmq from "../../clusters/rabbitmq.yaml" with { type: "text" };
import redis from "../../clusters/redis.yaml" with { type: "text" };
import slurm from "../../clusters/slurm.yaml" with { type: "text" };
import { createUsageError, getErrorMessage } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { suggestWord } from "../platform/values.ts";

/** Plain JSON, so that a saved plan can be replayed without the file. */
export interface ClusterDefinition {
  /** A built-in name, or the path as the user typed it. */
  name: string;
  text: string;
  /** The working directory of its commands. */
  directory: string;
  /** The text of each built-in cluster that it extends, by name, since a later release may change that text. */
  bases?: Record<string, string>;
}

export const builtInClusters: Record<string, string> = {
  bullmq,
  etcd,
  nats,
  "nats-queue": natsQueue,
  nomad,
  "pg-boss": pgBoss,
  postgres,
  rabbitmq,
  redis,
  slurm,
};

const maxFileBytes = 64 * 1024;

function readTextFile(path: string): string {
  const stats = statSync(path);
  if (!stats.isFile()) throw new Error("it is not a regular file");
  if (stats.size > maxFileBytes)
    throw new Error("it is larger than the limit of 64 KiB; move long commands to scripts");
  const bytes = readFileSync(path);
  if (!isUtf8(bytes) || bytes.includes(0)) throw new Error("it is not UTF-8 text; save it as UTF-8");
  return bytes.toString();
}

function readBases(text: string): ClusterDefinition["bases"] {
  const name = String(parseDocument(text.replace(/\r\n?/g, "\n")).get("extends"));
  if (!Object.hasOwn(builtInClusters, name)) return undefined;
  const baseText = builtInClusters[name] as string;
  return { [name]: baseText, ...readBases(baseText) };
}

/** A built-in name takes precedence over a file of that name, which `./NAME` selects. */
export function readClusterDefinition(name: string): ClusterDefinition {
  const names = Object.keys(builtInClusters);
  const define = (text: string, directory: string) => ({ name, text, directory, bases: readBases(text) });
  if (names.includes(name)) return define(builtInClusters[name] as string, process.cwd());
  if (!existsSync(name)) {
    const remedy = suggestWord(name, names) ?? `use a path, or one of ${names.join(", ")}`;
    throw createUsageError(`"${formatExcerpt(name)}" is neither a built-in cluster nor a file; ${remedy}`);
  }
  try {
    return define(readTextFile(name), dirname(resolve(name)));
  } catch (error) {
    throw createUsageError(`cannot read the cluster file ${name}: ${getErrorMessage(error)}`);
  }
}
