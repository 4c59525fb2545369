/** Probes which isolation this machine allows. */

import { runProgram } from "../../platform/programs.ts";
import { getErrorMessage } from "../../platform/status.ts";
import { getSearchPath, isInstalled } from "../programs.ts";

export interface Isolation {
  /** `root` creates the namespaces directly, `user` creates them in a user namespace, and `loopback` has none. */
  mode: "root" | "user" | "loopback";
  /** Why there are no namespaces, with the remedy. */
  fallbackReason?: string;
}

/** The command prefix that creates the sandbox's namespaces. Its program becomes process 1. */
export const getUnshareCommand = (mode: "root" | "user"): string[] => [
  "unshare",
  ...(mode === "user" ? ["--user", "--map-root-user"] : []),
  ...["--net", "--mount", "--pid", "--ipc", "--uts", "--fork", "--kill-child", "--mount-proc"],
];

const requiredPackages = {
  unshare: "util-linux",
  nsenter: "util-linux",
  mount: "mount",
  ip: "iproute2",
  hostname: "hostname",
};

export async function probeIsolation(): Promise<Isolation> {
  const PATH = getSearchPath();
  const missing = Object.entries(requiredPackages).find(([program]) => !isInstalled(program, PATH));
  if (missing) {
    const fallbackReason = `the sandbox needs ${missing[0]}; install it with: apt install ${missing[1]}`;
    return { mode: "loopback", fallbackReason };
  }
  let cause = "";
  for (const mode of process.getuid?.() === 0 ? (["root", "user"] as const) : (["user"] as const)) {
    try {
      const probe = "mount -n -t tmpfs tmpfs /run && ip link set lo up";
      await runProgram([...getUnshareCommand(mode), "sh", "-c", probe], { PATH });
      return { mode };
    } catch (error) {
      cause = getErrorMessage(error);
    }
  }
  const remedy =
    "allow user namespaces (Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0; Docker: --privileged)";
  return { mode: "loopback", fallbackReason: `namespaces are forbidden here (${cause}); ${remedy}` };
}

/** The command prefix under which a server sees itself as `user`, or as nobody where that user does not exist. */
export async function getUserCommand(user: string | undefined, { mode }: Isolation): Promise<string[]> {
  const isRoot = process.getuid?.() === 0;
  if (!user || (mode === "loopback" && !isRoot)) return [];
  const env = { PATH: getSearchPath() };
  const entry = await runProgram(["getent", "passwd", user], env).catch(() => "nobody:x:65534:65534");
  const [, , uid, gid] = entry.split(":");
  // A nested user namespace changes no file's owner, so the server can still read the cluster file's directory.
  const mapCommand = ["unshare", "--user", `--map-user=${uid}`, `--map-group=${gid}`];
  if (mode === "user") return mapCommand;
  return runProgram([...mapCommand, "true"], env).then(
    () => mapCommand,
    () => ["setpriv", `--reuid=${uid}`, `--regid=${gid}`, "--clear-groups"],
  );
}
