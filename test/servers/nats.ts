// NATS servers with JetStream, on loopback.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Definition } from "./definition.ts";

export interface NatsOptions {
  nodeCount?: number;
  /** More lines for each server's configuration. */
  getConfig?(directory: string): string;
  /** More lines for the `jetstream` block. */
  jetstreamConfig?: string;
}

export const defineNats = ({ nodeCount = 3, getConfig, jetstreamConfig = "" }: NatsOptions = {}): Definition => ({
  async layOut({ dir, freePorts }) {
    const [firstPort = 0] = await freePorts(2 * nodeCount);
    const listAddresses = (start: number): string[] =>
      Array.from({ length: nodeCount }, (_, index) => `127.0.0.1:${start + index}`);
    const [addresses, routeAddresses] = [listAddresses(firstPort), listAddresses(firstPort + nodeCount)];
    const routes = routeAddresses.map((address) => `nats://${address}`);
    const extraConfig = getConfig?.(dir) ?? "";
    const nodes = addresses.map((address, index) => {
      const name = `node-${index + 1}`;
      const file = join(dir, `${name}.conf`);
      const cluster =
        nodeCount > 1 ? `cluster { name: test, listen: ${routeAddresses[index]}, routes: [${routes}] }` : "";
      const jetstream = `jetstream { store_dir: "${join(dir, name)}"\n${jetstreamConfig} }`;
      writeFileSync(file, [`server_name: ${name}`, `listen: ${address}`, jetstream, cluster, extraConfig].join("\n"));
      return { command: ["nats-server", "--config", file] };
    });
    return { masters: `nats://${addresses.join(",")}`, nodes };
  },
});
