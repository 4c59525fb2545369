// PostgreSQL with plain streaming replication, on loopback. Nothing promotes a standby by itself.
import { execFileSync } from "node:child_process";
import { appendFileSync, globSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Definition } from "./definition.ts";

export interface PostgresOptions {
  nodeCount?: number;
  /** More lines for postgresql.conf. */
  getConfig?(directory: string): string;
  /** Lines of pg_hba.conf for users other than postgres. */
  hba?: string;
}

export const postgresPath = [...globSync("/usr/lib/postgresql/*/bin"), process.env.PATH].join(":");

// PostgreSQL refuses to run as root.
const userPrefix = process.getuid?.() === 0 ? ["unshare", "--user", "--map-user=65534", "--map-group=65534"] : [];

// The file `primary` holds the primary's port. Any other node that is not yet a standby becomes a copy of it.
const startScript = `
  data=$1 port=$2 primary=$(cat "$(dirname "$1")/primary")
  if [ $port != $primary ] && [ ! -e "$data/standby.signal" ]; then
    until rm -rf "$data" && pg_basebackup -h 127.0.0.1 -p $primary -U postgres -D "$data" -c fast -N; do sleep 0.2; done
    touch "$data/standby.signal"
  fi
  exec postgres -D "$data" -p $port`;

export const definePostgres = ({ nodeCount = 3, getConfig, hba = "" }: PostgresOptions = {}): Definition => ({
  async layOut({ dir, freePorts }) {
    const [firstPort = 0] = await freePorts(nodeCount);
    const ports = Array.from({ length: nodeCount }, (_, index) => firstPort + index);
    const env = { PATH: postgresPath };
    const data = join(dir, "node-1");
    execFileSync("env", [...userPrefix, "initdb", "-N", "-U", "postgres", "-E", "UTF8", "--locale=C", data], {
      env,
      stdio: "pipe",
    });
    const hosts = ports.map(() => "127.0.0.1");
    const config = `listen_addresses = '127.0.0.1'
      unix_socket_directories = ''
      shared_buffers = 32MB
      dynamic_shared_memory_type = mmap
      fsync = off
      wal_keep_size = 256MB
      wal_retrieve_retry_interval = 100ms
      primary_conninfo = 'host=${hosts} port=${ports} user=postgres target_session_attrs=read-write'
      ${getConfig?.(dir) ?? ""}\n`;
    appendFileSync(join(data, "postgresql.conf"), config);
    writeFileSync(join(data, "pg_hba.conf"), `host all,replication postgres all trust\n${hba}\n`);
    writeFileSync(join(dir, "primary"), String(firstPort));
    return {
      masters: `postgres://postgres@${ports.map((port) => `127.0.0.1:${port}`)}/postgres`,
      nodes: ports.map((port, index) => ({
        command: [...userPrefix, "sh", "-c", startScript, "sh", join(dir, `node-${index + 1}`), String(port)],
        env,
      })),
    };
  },
});
