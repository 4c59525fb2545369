// Three Nomad servers on loopback, with no client to run anything.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Definition } from "./definition.ts";

export interface NomadOptions {
  /** More of every server's configuration. With a `tls` block, the URL asks for TLS. */
  config?: Record<string, unknown>;
  size?: number;
}

export const defineNomad = ({ config = {}, size = 3 }: NomadOptions = {}): Definition => ({
  async layOut({ dir, freePorts }) {
    const [firstPort = 0] = await freePorts(3 * size);
    const servers = Array.from({ length: size }, (_, index) => {
      const http = firstPort + index;
      return { http, rpc: http + size, serf: http + 2 * size };
    });
    const getAddress = (port: number): string => `127.0.0.1:${port}`;
    const nodes = servers.map((ports, index) => {
      const name = `node-${index + 1}`;
      const settings = {
        name,
        data_dir: join(dir, name),
        bind_addr: "127.0.0.1",
        ports,
        advertise: { http: getAddress(ports.http), rpc: getAddress(ports.rpc), serf: getAddress(ports.serf) },
        server: {
          enabled: true,
          bootstrap_expect: size,
          server_join: { retry_join: servers.map(({ serf }) => getAddress(serf)), retry_interval: "1s" },
        },
        disable_update_check: true,
        consul: { auto_advertise: false, server_auto_join: false, client_auto_join: false },
        ...config,
      };
      writeFileSync(join(dir, `${name}.json`), JSON.stringify(settings, null, 2));
      return { command: ["nomad", "agent", "-config", join(dir, `${name}.json`)] };
    });
    return {
      masters: `nomad${config.tls ? "+https" : ""}://${servers.map(({ http }) => getAddress(http)).join(",")}`,
      nodes,
      // The cluster has no tokens or namespaces, whatever the user's shell says of another.
      env: {
        NOMAD_ADDR: `http${config.tls ? "s" : ""}://${getAddress(firstPort)}`,
        NOMAD_TOKEN: "",
        NOMAD_NAMESPACE: "",
      },
    };
  },
});
