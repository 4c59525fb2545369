// A primary and a backup Slurm controller, in a network namespace of their own. It needs root.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Definition } from "./definition.ts";

export interface SlurmOptions {
  /** More lines for slurm.conf. */
  settings?: string[];
}

const buildConfiguration = (dir: string, settings: string[]): string[] => [
  "ClusterName=xce",
  "SlurmctldHost=ctl1(127.0.0.1)",
  "SlurmctldHost=ctl2(127.0.0.2)",
  "CommunicationParameters=NoCtldInAddrAny",
  // Nothing outside the namespace can reach the controllers.
  "AuthType=auth/none",
  "CredType=cred/none",
  "SlurmUser=root",
  "MailProg=/bin/true",
  `StateSaveLocation=${dir}/state`,
  `SlurmctldPidFile=${dir}/private/pid`,
  // The primary writes its heartbeat every quarter of this, in whole seconds, so with less it never sleeps.
  "SlurmctldTimeout=4",
  // Cancelled jobs fill the queue until they are this old.
  "MinJobAge=10",
  "NodeName=worker NodeAddr=127.0.0.1 State=FUTURE",
  "PartitionName=main Nodes=worker Default=YES",
  ...settings,
];

// With 127.0.0.1 as the only address, no name resolves.
const networkScript = `ip link set lo up && ip address add 127.0.0.2/8 dev lo &&
  ln -sfn /proc/$$/ns/net "$1/net" && exec sleep infinity`;

// A controller learns which one it is from its host name, and kills whichever process its pid file names.
// A backup that starts before the first heartbeat keeps Slurm 24.11's primary waiting for half a minute.
const controllerScript = `hostname "$2" && mount --bind "$1/hosts" /etc/hosts && mount -t tmpfs tmpfs "$1/private" &&
  until [ "$2" = ctl1 ] || [ -e "$1/state/heartbeat" ]; do sleep 0.1; done && exec slurmctld -D`;

// Runs the program of its own name inside the namespace, with this directory taken off the front of PATH.
const wrapperScript = `#!/bin/sh
until [ -L "\${0%/*}/../net" ]; do sleep 0.05; done
PATH=\${PATH#"\${0%/*}":} exec nsenter --net="\${0%/*}/../net" "\${0##*/}" "$@"
`;

export const defineSlurm = ({ settings = [] }: SlurmOptions = {}): Definition => ({
  async layOut({ dir }) {
    if (process.getuid?.() !== 0) throw new Error("this cluster needs namespaces; run it as root");
    const bin = join(dir, "bin");
    for (const directory of ["bin", "state", "private"]) mkdirSync(join(dir, directory));
    for (const program of ["sbatch", "squeue", "scontrol", "scancel", "slurmctld"]) {
      writeFileSync(join(bin, program), wrapperScript, { mode: 0o755 });
    }
    writeFileSync(join(dir, "hosts"), "127.0.0.1 localhost ctl1\n127.0.0.2 ctl2\n");
    writeFileSync(join(dir, "slurm.conf"), `${buildConfiguration(dir, settings).join("\n")}\n`);
    const env = {
      SLURM_CONF: join(dir, "slurm.conf"),
      PATH: `${bin}:${process.env.PATH}`,
      // The user's shell may name those of another cluster.
      SBATCH_PARTITION: "main",
    };
    return {
      masters: "slurm://ctl1,ctl2",
      nodes: [
        ...["ctl1", "ctl2"].map((name) => ({
          command: ["unshare", "--uts", "--mount", "sh", "-c", controllerScript, "sh", dir, name],
          env,
        })),
        { command: ["unshare", "--net", "sh", "-c", networkScript, "sh", dir] },
      ],
      env,
    };
  },
});
