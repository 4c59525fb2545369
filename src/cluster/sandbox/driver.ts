/** The cluster that xce_test starts from a cluster file. This half runs outside the sandbox, in the soak's process. */

import { once } from "node:events";
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { splitAddress } from "../../client/url.ts";
import type { SiteCount } from "../../disk/actions.ts";
import { getDiskUnsupportedReason } from "../../disk/mount.ts";
import { getTagCommand } from "../../platform/processes.ts";
import { runProgram } from "../../platform/programs.ts";
import { RpcClient } from "../../platform/rpc.ts";
import { self } from "../../platform/runtime.ts";
import { maskSecrets } from "../../platform/secrets.ts";
import { readFileTail } from "../../platform/server-process.ts";
import { Failure, getErrorMessage, Status } from "../../platform/status.ts";
import { rejectOnAbort } from "../../platform/wait.ts";
import { getRequiredOperations } from "../actions.ts";
import type {
  ActionType,
  Cluster,
  ClusterConnection,
  ClusterContext,
  ClusterNode,
  FaultAction,
  FaultEffect,
  NodeExit,
  NodeLog,
  SaveOptions,
} from "../cluster.ts";
import type { ClusterDefinition } from "../definition.ts";
import { getSearchPath, isInstalled } from "../programs.ts";
import type { SandboxFile } from "../schema.ts";
import { expandEnvironment, expandTemplate, expandUrl } from "../template.ts";
import { maxSavedLogBytes } from "./host-process.ts";
import { getUnshareCommand, getUserCommand, type Isolation } from "./isolation.ts";
import { createLayout, getClusterVariables, type Layout, listHostAddresses } from "./layout.ts";
import { assertAddressesUnused, removeLoopbackSandbox } from "./loopback.ts";
import { getReadOnlyCommand, resolveWritablePath } from "./mounts.ts";
import type { Supervisor } from "./supervisor.ts";

interface SandboxOptions {
  definition: ClusterDefinition;
  file: SandboxFile;
  settings: Record<string, string>;
  nodeCount: number;
  isolation: Isolation;
}

interface Session {
  /** With namespaces, its `pid` is that of `unshare`, which is in all of the sandbox's namespaces but the pid namespace. */
  supervisor: RpcClient<Supervisor>;
  context: ClusterContext;
  /** The path by which this process reaches the sandbox's root directory. */
  rootDirectory: string;
  /** Resolves once the supervisor has exited, and nothing of the sandbox is left. */
  removal: Promise<void>;
}

// The shell is process 1. It reaps orphans while it waits, and when it exits the kernel kills the rest of the namespace.
const initCommand = ["sh", "-c", '"$@"; exit $?', "init"];
const stopTimeoutMs = 15_000;

export class SandboxCluster implements Cluster {
  readonly driver = "sandbox";
  readonly isOwned = true;
  readonly isSupervised = false;
  readonly name: string;
  readonly system: Cluster["system"];
  readonly nodeCount: number;
  readonly settings: Record<string, string>;
  readonly maintenanceNames: string[];
  readonly variants: SandboxFile["variants"];
  readonly startTimeoutMs?: number;
  readonly #options: SandboxOptions;
  #session?: Session;

  constructor(options: SandboxOptions) {
    this.#options = options;
    this.name = options.definition.name;
    this.nodeCount = options.nodeCount;
    this.settings = options.settings;
    // The URL's scheme is the same under every layout.
    const layout = createLayout(options.nodeCount, true);
    const variables = { ...options.settings, ...getClusterVariables(layout) };
    this.system = expandUrl(options.file.url, { hosts: layout.hosts, variables }).system;
    this.maintenanceNames = Object.keys(options.file.maintenance);
    this.variants = options.file.variants;
    this.startTimeoutMs = options.file.startTimeout;
  }

  getUnsupportedReason(type: ActionType): string | undefined {
    if (type === "command") return "a cluster file has no control command; use --masters with --control";
    if (type === "maintenance" && this.maintenanceNames.length === 0)
      return "the cluster file has no maintenance command; add one under maintenance";
    const operations = getRequiredOperations(type);
    if (operations !== "network" && operations !== "disks") return undefined;
    const { fallbackReason } = this.#options.isolation;
    if (fallbackReason) return fallbackReason;
    if (operations === "disks") return getDiskUnsupportedReason();
    return isInstalled("nft", getSearchPath())
      ? undefined
      : "nft is not installed; install it with: apt install nftables";
  }

  async start(context: ClusterContext): Promise<ClusterConnection> {
    const { definition, file, settings, nodeCount, isolation } = this.#options;
    const { mode } = isolation;
    const layout = createLayout(nodeCount, mode !== "loopback");
    const { hosts, hasNamespaces } = layout;
    const writablePaths = file.writable.map((entry) => resolveWritablePath(entry, definition.directory));
    const userCommand = await getUserCommand(file.user, isolation);
    if (!hasNamespaces) {
      const { system, masters } = expandUrl(file.url, {
        hosts,
        variables: { ...settings, ...getClusterVariables(layout) },
      });
      const urlPorts = system.isAdapter ? [] : masters.map((address) => splitAddress(address).port);
      await assertAddressesUnused(hosts, urlPorts, file, settings);
    }
    context.signal.throwIfAborted();
    context.writeTranscript(`starting the sandbox (${mode} mode) with the hosts ${hosts.join(" ")}`);
    const PATH = getSearchPath(file);
    this.#session = this.#startSupervisor(layout, PATH, writablePaths, context);
    const { supervisor, rootDirectory } = this.#session;
    const { actionTypes, timeoutMs } = context;
    const config = { file, settings, layout, actionTypes, writablePaths, userCommand, timeoutMs };
    const serverVersion = await rejectOnAbort(supervisor.call("start", config), context.signal);

    const variables = { ...settings, ...getClusterVariables({ ...layout, rootDirectory }) };
    const url = expandUrl(file.url, { hosts, variables });
    // No proxy can reach the sandbox's addresses. Some clients read one spelling of the variable, and some the other.
    const addresses = listHostAddresses(layout).map(([, address]) => address);
    const getNoProxy = (list = ""): string => (list === "*" ? list : [list, ...addresses].filter(Boolean).join());
    const { NO_PROXY, no_proxy } = process.env;
    return {
      url,
      hosts,
      serverVersion,
      variables: { ...variables, LOG_DIR: `${rootDirectory}/logs` },
      commandPrefix: hasNamespaces ? this.#getEnterCommand(supervisor.pid) : undefined,
      environment: {
        PATH: `${rootDirectory}/bin:${PATH}`,
        NO_PROXY: getNoProxy(NO_PROXY || no_proxy),
        no_proxy: getNoProxy(no_proxy || NO_PROXY),
        ...(url.system.isAdapter && variables),
        ...(file.baseUrl && { XCE_BASE_URL: expandTemplate(file.baseUrl, { hosts, variables }) }),
        ...expandEnvironment(file.env, { hosts, variables }),
      },
      workingDirectory: url.system.isAdapter ? definition.directory : undefined,
    };
  }

  #startSupervisor(layout: Layout, PATH: string, writablePaths: string[], context: ClusterContext): Session {
    const { definition, isolation } = this.#options;
    const { mode } = isolation;
    // A command inherits the supervisor's tag, so the clean-up finds it even before it has set a tag of its own.
    const prefix =
      mode === "loopback"
        ? getTagCommand(layout.firstTag)
        : [...getUnshareCommand(mode), ...getReadOnlyCommand(writablePaths), ...initCommand];
    const supervisor = new RpcClient<Supervisor>("the sandbox's supervisor", [...prefix, ...self, "sandbox"], {
      cwd: definition.directory,
      env: { ...process.env, PATH, XCE_PARENT_PID: undefined },
    });
    const removal = once(supervisor.signal, "abort")
      .then(() => (layout.hasNamespaces ? undefined : removeLoopbackSandbox(layout)))
      .catch((error) => context.writeTranscript("could not remove the sandbox", getErrorMessage(error)));
    // The client stays in the caller's mount namespace, and reaches the sandbox's files through /proc.
    const mountRoot = layout.hasNamespaces ? `/proc/${supervisor.pid}/root` : "";
    return { supervisor, context, rootDirectory: mountRoot + layout.rootDirectory, removal };
  }

  /** The command prefix that enters the sandbox's network namespace, and its user namespace if it has one. */
  #getEnterCommand(pid?: number): string[] {
    const userFlags = this.#options.isolation.mode === "user" ? ["--user", "--preserve-credentials"] : [];
    return ["nsenter", `--target=${pid}`, ...userFlags, "--net", "--"];
  }

  readonly #call: RpcClient<Supervisor>["call"] = (method, ...args) =>
    this.#session?.supervisor.call(method, ...args) ?? Promise.reject(new Error("the sandbox is not running"));

  async inject(action: FaultAction): Promise<void> {
    const reason = this.getUnsupportedReason(action.type);
    if (reason) throw new Error(reason);
    // Only the actions that wait for a process can be aborted. If the revert of any other overtook its injection, the
    // fault would stay in place.
    const injection = this.#call("inject", action);
    await (["terminate", "maintenance"].includes(action.type) && this.#session
      ? rejectOnAbort(injection, this.#session.context.signal)
      : injection);
  }

  /** Without a session there is nothing to revert, since a sandbox ends with the process that started it. */
  async revert(action: FaultAction): Promise<void> {
    if (!this.getUnsupportedReason(action.type)) await this.#session?.supervisor.call("revert", action);
  }

  readEffect = (action: FaultAction): Promise<FaultEffect> => this.#call("readEffect", action);
  listExits = (): Promise<NodeExit[]> => this.#call("listExits");
  syncDisks = (): Promise<void> => this.#call("syncDisks");
  takeCrashSites = (node: number): Promise<SiteCount[]> => this.#call("takeCrashSites", node);
  describeStartup = async (): Promise<string | undefined> => this.#session?.supervisor.call("describeStartup");
  markLogs = (): Promise<void> => this.#call("markLogs");
  readLogs = (nodes: ClusterNode[]): Promise<NodeLog[]> => this.#call("readLogs", nodes);

  async waitUntilReady(): Promise<void> {
    const failure = await this.#call("waitUntilReady");
    if (failure) throw new Failure(Status.unavailable, failure);
  }

  async stop(save?: SaveOptions): Promise<void> {
    const session = this.#session;
    if (!session) return;
    this.#session = undefined;
    try {
      if (save) await this.#saveFiles(session, save);
    } catch (error) {
      throw new Error(`the sandbox's logs and data were not saved: ${getErrorMessage(error)}`, { cause: error });
    } finally {
      await session.supervisor.close(stopTimeoutMs);
      await session.removal;
    }
  }

  async #saveFiles({ supervisor, rootDirectory }: Session, { directory, isEvidence }: SaveOptions): Promise<void> {
    await rejectOnAbort(supervisor.call("stop"), AbortSignal.timeout(stopTimeoutMs));
    mkdirSync(directory, { recursive: true, mode: 0o700 });
    for (const name of readdirSync(`${rootDirectory}/logs`)) {
      const text = readFileTail(`${rootDirectory}/logs/${name}`, maxSavedLogBytes);
      if (text) writeFileSync(join(directory, name), maskSecrets(text), { mode: 0o600 });
    }
    if (!isEvidence) return;
    const destination = resolve(directory, "data");
    mkdirSync(destination, { recursive: true, mode: 0o700 });
    const names = ["shared", ...Array.from({ length: this.nodeCount }, (_, index) => `node-${index + 1}`)];
    const sources = names.map((name) => `${rootDirectory}/${name}`);
    // A FUSE mount admits only the processes of the user namespace that mounted it.
    const prefix = this.#options.isolation.mode === "user" ? this.#getEnterCommand(supervisor.pid) : [];
    await runProgram([...prefix, "cp", "-R", "--sparse=always", ...sources, destination]);
  }
}
