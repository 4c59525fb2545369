/**
 * Intercepts the system calls that Linux does not pass to a FUSE file system: `sync` and `syncfs`, which it ignores, and
 * reads and writes with `RWF_NOWAIT`, which it refuses. The supervisor installs a seccomp filter, which every node
 * inherits, and a worker thread answers the filter's notifications. See seccomp_unotify(2).
 */

import { once } from "node:events";
import { Worker } from "node:worker_threads";

const architectures = {
  x64: { audit: 0xc000003e, seccomp: 317, sync: 162, syncfs: 306, preadv2: 327, pwritev2: 328 },
  arm64: { audit: 0xc00000b7, seccomp: 277, sync: 81, syncfs: 267, preadv2: 286, pwritev2: 287 },
};
type CallNumbers = (typeof architectures)["x64"];

interface ListenerOptions {
  controlPath: string;
  mountPoints: string[];
  /** The path of each node's network namespace, by which a caller's node is found. */
  networkNamespaces: string[];
}

/** A classic BPF program over `struct seccomp_data`. A jump's two operands are how many instructions it skips. */
function buildFilter(calls: CallNumbers): Uint32Array {
  const load = (offset: number) => [0x20, offset];
  const jump = (code: number) => (value: number, ifTrue: number, ifFalse: number) => [
    code | (ifTrue << 16) | (ifFalse << 24),
    value,
  ];
  const [jumpIfEqual, jumpIfSet] = [jump(0x15), jump(0x45)];
  const [returnCode, notify, allow, noWaitFlag] = [0x06, 0x7fc00000, 0x7fff0000, 8];
  const instructions = [
    load(4),
    jumpIfEqual(calls.audit, 0, 10),
    load(0),
    jumpIfEqual(calls.sync, 7, 0),
    jumpIfEqual(calls.syncfs, 6, 0),
    jumpIfEqual(calls.preadv2, 1, 0),
    jumpIfEqual(calls.pwritev2, 0, 5),
    // Bun reads pipes with RWF_NOWAIT at the offset -1, and the supervisor must never wait for its own listener.
    load(40),
    jumpIfEqual(0xffffffff, 3, 0),
    load(56),
    jumpIfSet(noWaitFlag, 0, 1),
    [returnCode, notify],
    [returnCode, allow],
  ];
  return Uint32Array.from(instructions.flat());
}

/** The worker thread. It is started from its source text, so it can use nothing else from this module. */
function serveNotifications(): void {
  const { parentPort, workerData } = process.getBuiltinModule("node:worker_threads");
  const fs = process.getBuiltinModule("node:fs");
  const { dlopen } = process.getBuiltinModule("bun:ffi") as typeof import("bun:ffi");
  const { controlPath, mountPoints, networkNamespaces, calls } = workerData as ListenerOptions & { calls: CallNumbers };
  const { ioctl, syncfs } = dlopen("libc.so.6", {
    ioctl: { args: ["i32", "u64", "ptr"], returns: "i32" },
    syncfs: { args: ["i32"] },
  }).symbols;
  const [receiveCommand, sendCommand, continueFlag] = [0xc0502100, 0xc0182101, 1];
  const control = fs.openSync(controlPath, "r+");
  const namespaceIds = networkNamespaces.map((path) => fs.statSync(path).ino);

  /** Returns whether the kernel should still run the call. */
  function serveCall(threadId: number, callNumber: number, descriptor: number): boolean {
    const node = namespaceIds.indexOf(fs.statSync(`/proc/${threadId}/ns/net`).ino) + 1 || undefined;
    if (callNumber === calls.sync || callNumber === calls.syncfs) {
      // This makes the kernel write back the dirty pages of mapped files.
      syncfs(control);
      fs.writeSync(control, `${JSON.stringify({ seq: 0, method: "syncNode", args: [node ?? 0] })}\n`);
      return false;
    }
    const path = fs.readlinkSync(`/proc/${threadId}/fd/${descriptor}`);
    if (mountPoints.some((mountPoint) => path.startsWith(`${mountPoint}/`))) parentPort?.postMessage(node);
    return true;
  }

  parentPort?.once("message", (listener: number) => {
    for (;;) {
      // `struct seccomp_notif`, in 32-bit words: the id, the thread, flags, the call, and from word 8 its arguments.
      const notification = new Int32Array(20);
      if (ioctl(listener, receiveCommand, notification) !== 0) continue;
      const [idLow = 0, idHigh = 0, threadId = 0, , callNumber = 0, , , , descriptor = 0] = notification;
      let shouldContinue = true;
      try {
        shouldContinue = serveCall(threadId, callNumber, descriptor);
      } catch {
        // The caller has been killed, its descriptor is invalid, or the file system has failed and reports that itself.
      }
      ioctl(listener, sendCommand, Int32Array.of(idLow, idHigh, 0, 0, 0, shouldContinue ? continueFlag : 0));
    }
  });
  parentPort?.postMessage("ready");
}

/**
 * Applies to the processes that this thread starts afterwards. Returns false where it cannot: under Deno, before Linux
 * 5.7, or below another filter that has a listener. `onNoWait` gets the node that used `RWF_NOWAIT`, if it is known.
 */
export async function interceptSystemCalls(
  options: ListenerOptions,
  onNoWait: (node?: number) => void,
): Promise<boolean> {
  const ffi = process.getBuiltinModule("bun:ffi") as typeof import("bun:ffi") | undefined;
  const calls = architectures[process.arch as keyof typeof architectures];
  if (!ffi || !calls) return false;
  // The worker must exist before the filter does, or its own `syncfs` would wait for itself.
  const worker = new Worker(`(${serveNotifications})()`, { eval: true, workerData: { ...options, calls } });
  if (!(await once(worker, "message").catch(() => undefined))) return false;
  worker.on("message", onNoWait).unref();

  const { syscall } = ffi.dlopen("libc.so.6", {
    syscall: { args: ["i64", "i64", "i64", "ptr"], returns: "i32" },
  }).symbols;
  const filter = buildFilter(calls);
  const program = BigUint64Array.of(BigInt(filter.length / 2), BigInt(ffi.ptr(filter)));
  // `requireLinux57` is TSYNC_ESRCH, which changes nothing here. `waitKillable`, from 5.19, keeps signals from causing EINTR.
  const [setModeFilter, newListener, requireLinux57, waitKillable] = [1, 8, 16, 32];
  for (const flags of [newListener | waitKillable, newListener | requireLinux57]) {
    const listener = syscall(calls.seccomp, setModeFilter, flags, program);
    if (listener < 0) continue;
    worker.postMessage(listener);
    return true;
  }
  return false;
}
