/** The files that a sandbox's commands see: the machine's, read-only, and temporary directories for each host. */

import { existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, resolve } from "node:path";
import { runProgram } from "../../platform/programs.ts";
import { quoteShellWord } from "../../platform/shell.ts";
import { createUsageError } from "../../platform/status.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { type Layout, listHostAddresses } from "./layout.ts";

export const tmpfsSize = "40%";
/** Where the machine's own /tmp stays readable after a host's private one has covered it. */
const machineTmpPath = "/run/machine-tmp";

const isInside = (path: string, directory: string): boolean => `${path}/`.startsWith(directory.replace(/\/?$/, "/"));

const formatCommands = (commands: string[][]): string =>
  commands.map((command) => command.map(quoteShellWord).join(" ")).join("\n");

const runCommands = (commands: string[][]): Promise<string> => runProgram(["sh", "-ec", formatCommands(commands)]);

const getBindCommand = (source: string, target = source): string[] => ["mount", "-n", "--rbind", source, target];

/** These file systems also hide the sockets and pid files of the machine's own servers. */
export const mountTmpfs = (): Promise<string> =>
  runCommands(["/run", "/dev/shm"].map((path) => ["mount", "-n", "-t", "tmpfs", `-osize=${tmpfsSize}`, "tmpfs", path]));

/** The real path of an entry of the cluster file's `writable`. */
export function resolveWritablePath(entry: string, directory: string): string {
  const path = resolve(directory, entry.replace(/^~(?=\/|$)/, homedir));
  if (existsSync(path)) return realpathSync(path);
  throw createUsageError(
    `writable lists ${formatExcerpt(entry)}, which does not exist; create it, or remove it from the list`,
  );
}

/** The options of each mount point. Of several mounts at one path, the last is the visible one. */
function readMountOptions(): Map<string, string> {
  const rows = readFileSync("/proc/self/mountinfo", "utf8").trimEnd().split("\n");
  const unescapePath = (path: string): string =>
    path.replace(/\\([0-7]{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8)));
  return new Map(
    rows.map((row) => row.split(" ")).map(([, , , , path, options]) => [unescapePath(path ?? ""), options ?? ""]),
  );
}

/**
 * The command prefix that makes every mount of a new mount namespace read-only, except `writablePaths`. It must run
 * before the supervisor, because a mount with a file that is open for writing, such as Deno's cache, cannot be changed.
 */
export function getReadOnlyCommand(writablePaths: string[]): string[] {
  const mounts = [...readMountOptions()].filter(
    ([path, options]) =>
      options.startsWith("rw") && !["/proc", ...writablePaths].some((exempt) => isInside(path, exempt)),
  );
  // The sandbox has its own /proc, but of the settings in /proc/sys only those in net/ belong to a namespace.
  mounts.push(["/proc/sys", "rw,nosuid,nodev,noexec"]);
  const script = `
    # A mount of its own lets a path be writable while its parent is not. The working directory may be under one.
    ${formatCommands([...writablePaths, "/proc/sys", "/proc/sys/net"].map((path) => getBindCommand(path)))}
    cd "$PWD"
    # With "bind", only this namespace changes. A covered or inaccessible mount fails, but its path is not writable.
    while [ "$1" != -- ]; do
      error=$(mount -n --no-canonicalize -o "remount,bind,$2" none "$1" 2>&1) || [ ! -w "$1" ] ||
        { echo "cannot make $1 read-only: $error" >&2; exit 1; }
      shift 2
    done
    shift; exec "$@"`;
  // The other options are repeated, since a user namespace refuses a remount that drops one such as nosuid.
  const remounts = mounts.sort().flatMap(([path, options]) => [path, options.replace("rw", "ro")]);
  return ["sh", "-ec", script, "sh", ...remounts, "--"];
}

/** Mounts what all hosts share: /etc/hosts with their names, and the machine's /tmp at `machineTmpPath`. */
export async function mountSharedFiles(layout: Layout): Promise<void> {
  const hostsPath = `${layout.rootDirectory}/hosts`;
  const hostLines = listHostAddresses(layout).map(([name, address]) => `${address} ${name}\n`);
  writeFileSync(hostsPath, `127.0.0.1 localhost\n::1 localhost\n${hostLines.join("")}`);
  mkdirSync(machineTmpPath);
  // Patroni arms a watchdog if it can open one, and the watchdog would reboot the machine after Patroni is killed.
  const watchdogs = readdirSync("/dev").filter((name) => name.startsWith("watchdog"));
  await runCommands([
    getBindCommand("/tmp", machineTmpPath),
    ...(existsSync("/etc/hosts") ? [getBindCommand(hostsPath, "/etc/hosts")] : []),
    ...watchdogs.map((name) => getBindCommand("/dev/null", `/dev/${name}`)),
  ]);
}

/** The directory that holds a host's /tmp and TMPDIR, each under the path at which the host sees it. */
export const getPrivateRoot = ({ rootDirectory }: Layout, hostname: string): string =>
  `${rootDirectory}/private/${hostname}`;

/** Each host's /tmp links to the machine's entries, since programs may be there, but not to a real server's socket. */
export function createPrivateDirectories(layout: Layout, hostname: string): void {
  const privateRoot = getPrivateRoot(layout, hostname);
  mkdirSync(`${privateRoot}/tmp`, { recursive: true });
  if (!layout.hasNamespaces) return;
  mkdirSync(`${privateRoot}${layout.rootDirectory}/tmp`, { recursive: true });
  for (const entry of readdirSync("/tmp", { withFileTypes: true })) {
    if (!entry.isSocket()) symlinkSync(`${machineTmpPath}/${entry.name}`, `${privateRoot}/tmp/${entry.name}`);
  }
}

/** The command prefix that gives a command its host's name, /tmp and TMPDIR. */
export function getPrivateMountCommand(layout: Layout, hostname: string, writablePaths: string[]): string[] {
  const paths = ["/tmp", `${layout.rootDirectory}/tmp`].filter((path) => !writablePaths.includes(path));
  const mounts = paths.map((path) => `mount -n --bind ${getPrivateRoot(layout, hostname)}${path} ${path}`);
  return ["unshare", "--mount", "--uts", "sh", "-ec", `hostname ${hostname}; ${mounts.join("; ")}; exec "$@"`, "sh"];
}

/** The files under `paths` that contain a job's id. `filters` are further arguments of `find`. */
async function listFilesWithIds(paths: string[], filters: string[] = []): Promise<string[]> {
  const findCommand = ["find", ...paths, "-xdev", ...filters, "-type", "f"];
  const grepCommand = ["grep", "-lE", "0-0-[0-9]{12}"];
  // `find` fails whenever no file matches, or a file is deleted during the search.
  const output = await runProgram([
    "sh",
    "-c",
    'LC_ALL=C "$@" || :',
    "sh",
    ...findCommand,
    "-exec",
    ...grepCommand,
    "{}",
    "+",
  ]);
  return output.split("\n").filter(Boolean);
}

/**
 * Names a file outside `diskPaths` in which a node has stored jobs, if no file inside has any. A store that is compressed
 * shows no ids, so their absence from `diskPaths` alone proves nothing.
 */
export async function findJobsOutsideDisks(
  layout: Layout,
  diskPaths: string[],
  writablePaths: string[],
): Promise<string | undefined> {
  const { hosts, rootDirectory } = layout;
  const privateRoots = hosts.map((_, index) => getPrivateRoot(layout, `node-${index + 1}`));
  const filters = ["-path", rootDirectory, "-prune", "-o", "-newer", `${rootDirectory}/hosts`];
  const paths = await listFilesWithIds([...privateRoots, "/run", "/dev/shm", ...writablePaths], filters);
  // A soak's own output directory may be in a writable path.
  const path = paths.sort().find((candidate) => !existsSync(`${dirname(candidate)}/plan.json`));
  if (!path || (await listFilesWithIds(diskPaths)).length > 0) return undefined;
  return formatExcerpt(path.replace(/^.*\/private\/node-(\d)(.*)/, "$2 on node $1"));
}
