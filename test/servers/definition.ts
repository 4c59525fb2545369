// How a system is run on one machine. A definition imports only types from xce-test, so any program can load it.
import type { LocalNode } from "xce-test";

export interface Site {
  /** An empty directory for the cluster's configuration, data and logs. */
  dir: string;
  freePorts(count: number): Promise<number[]>;
}

export interface Layout {
  /** The cluster's URL. */
  masters: string;
  /** In the order of `members`. Processes that are not members, and get no fault, come last. */
  nodes: LocalNode[];
  /** What a client needs in its environment. */
  env?: Record<string, string>;
}

export interface Definition {
  /** Writes any configuration, and starts nothing. */
  layOut(site: Site): Promise<Layout>;
}
