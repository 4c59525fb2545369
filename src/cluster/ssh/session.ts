/** One ssh connection to `xce_test node` on a host, and the copy of the binary that it needs. */

import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { machine } from "node:os";
import manifest from "../../../package.json" with { type: "json" };
import { runCommand } from "../../platform/programs.ts";
import { RpcClient } from "../../platform/rpc.ts";
import { isCompiled } from "../../platform/runtime.ts";
import { createArgumentMasker } from "../../platform/secrets.ts";
import { quoteShellWord } from "../../platform/shell.ts";
import { getErrorMessage } from "../../platform/status.ts";
import { formatExcerpt, formatLastLines } from "../../platform/text.ts";
import type { Operations } from "./command.ts";

const sshOptions = ["BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=2"].flatMap((option) => ["-o", option]);
const copyTimeoutMs = 600_000;

let binaryHash: string | undefined;

export class SshSession {
  readonly #command: string;
  readonly #host: string;
  readonly #workingDirectory: string;
  readonly #maskArguments: (output: string) => string;
  #remoteProgram?: Promise<string>;
  #connection?: RpcClient<Operations>;

  constructor(command: string, host: string, workingDirectory = ".") {
    // `host` may come from the cluster's list of members, and ssh substitutes it into a ProxyCommand's shell command.
    if (!/^[\w:][\w.:-]*$/.test(host)) throw new Error(`"${formatExcerpt(host)}" is not a host name for ssh`);
    this.#command = command.trim();
    this.#host = host;
    this.#workingDirectory = workingDirectory;
    this.#maskArguments = createArgumentMasker(command);
  }

  /** The command that runs `script` on the host. `script` must be one line, or some login shells would not pass it to sh. */
  #buildArgv(script: string, inputPath?: string): string[] {
    const redirection = inputPath ? ` <${quoteShellWord(inputPath)}` : "";
    const local = `cd ${quoteShellWord(this.#workingDirectory)} && ${this.#command} "$@"${redirection}`;
    return ["/bin/sh", "-c", local, "sh", "-T", ...sshOptions, "--", this.#host, `sh -c ${quoteShellWord(script)}`];
  }

  /** Resolves to the stdout of `script`, which runs in a connection of its own. */
  async #runScript(script: string, timeoutMs: number, inputPath?: string): Promise<string> {
    const signal = AbortSignal.timeout(timeoutMs);
    const { status, stdout, stderr } = await runCommand(this.#buildArgv(script, inputPath), { signal }).catch(
      (error) => {
        throw new Error(signal.aborted ? `ssh did not finish within ${timeoutMs} ms` : getErrorMessage(error));
      },
    );
    if (status === 0) return stdout;
    throw new Error(`ssh exited with status ${status}: ${formatLastLines(this.#maskArguments(stderr))}`);
  }

  /** Copies this binary to the host if necessary, and resolves to the shell word that runs xce_test there. */
  async #installProgram(): Promise<string> {
    if (isCompiled) binaryHash ??= createHash("sha256").update(readFileSync(process.execPath)).digest("hex");
    const path = `"$HOME/.cache/xce_test/xce_test-${binaryHash?.slice(0, 16)}"`;
    const probe = `uname -sm; (touch -c ${path}; ${path} --version || xce_test --version | sed s/^/PATH:/) 2>/dev/null`;
    const [platform = "", version] = (await this.#runScript(probe, 30_000)).trim().split("\n");
    if (!/^\w+ \w+$/.test(platform))
      throw new Error(`the login prints "${formatExcerpt(platform)}"; it must print nothing for a command`);
    if (version === manifest.version) return path;
    if (isCompiled && platform === `Linux ${machine()}`) {
      // The copy gets its name only once it is complete, so concurrent and interrupted copies do no harm.
      const steps = [
        `umask 077; file=${path}; trap 'rm -f "$file.$$"' EXIT; trap exit HUP PIPE TERM`,
        'mkdir -p "$(dirname "$file")"',
        'cat >"$file.$$"',
        `echo "${binaryHash}  $file.$$" | sha256sum -c - >&2`,
        'chmod 700 "$file.$$"',
        '"$file.$$" --version',
        'mv "$file.$$" "$file"',
        // Each use touches a copy, so this deletes those of builds that no soak has used for a week.
        `{ find "$(dirname "$file")" -maxdepth 1 -type f -name 'xce_test-*' -mtime +6 -delete || true; }`,
      ];
      const copyError = await this.#runScript(steps.join(" && "), copyTimeoutMs, process.execPath).then(
        () => undefined,
        getErrorMessage,
      );
      if (copyError === undefined) return path;
      if (version !== `PATH:${manifest.version}`) throw createInstallError(`its copy failed: ${copyError}`);
    }
    if (version === `PATH:${manifest.version}`) return "xce_test";
    throw createInstallError(
      isCompiled
        ? `the host is ${platform}, and this binary is for ${machine()}`
        : "this soak runs from source, with no binary to copy",
    );
  }

  /** Connects first, if there is no open connection. A call that times out closes the connection. */
  async call(method: keyof Operations, args: unknown[], timeoutMs: number): Promise<unknown> {
    this.#remoteProgram ??= this.#installProgram();
    const program = await this.#remoteProgram.catch((error) => {
      this.#remoteProgram = undefined;
      throw error;
    });
    if (!this.#connection || this.#connection.closeError)
      this.#connection = new RpcClient("ssh", this.#buildArgv(`exec ${program} node`), {
        filterStderr: this.#maskArguments,
      });
    const connection = this.#connection;
    const timer = setTimeout(() => connection.abort(`did not answer within ${timeoutMs} ms`), timeoutMs);
    return connection.call(method, ...(args as [never])).finally(() => clearTimeout(timer));
  }

  close(): void {
    this.#connection?.abort("was closed");
  }
}

const createInstallError = (cause: string): Error =>
  new Error(`install xce_test ${manifest.version} on the PATH of the host, because ${cause}`);
