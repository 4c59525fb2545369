// A file of checksummed lines, one for each entry. An entry is durable when `appendEntries` returns. BUG plants one defect.
import { createHash } from "node:crypto";
import fs from "node:fs";

const { BUG, COMPACTION_MS, DATA_DIR, NODE } = process.env;
const logPath = `${DATA_DIR}/log`;
export const entries = [];
export const getNextIndex = () => (entries.at(-1)?.index ?? -1) + 1;

const getChecksum = (text) => createHash("md5").update(text).digest("hex");
// Each line spans a sector boundary, so that any write can be torn.
const formatLine = (entry, text = JSON.stringify(entry).padEnd(600)) => `${getChecksum(text)}${text}\n`;
const formatLog = (list) => list.map((entry) => formatLine(entry)).join("");

const directoryDescriptor = fs.openSync(DATA_DIR, "r");
let logDescriptor = fs.openSync(logPath, "a");

function recoverLog() {
  const lines = fs.readFileSync(logPath, "utf8").split("\n");
  const tornTail = lines.pop();
  if (tornTail && BUG === "reset-on-torn-tail") lines.length = 0;
  // An ignored write error can leave half a line, since the kernel splits a write at a page boundary.
  for (const line of lines) {
    if (line.startsWith(getChecksum(line.slice(32)))) entries.push(JSON.parse(line.slice(32)));
    else if (!["skip-invalid-record", "ignore-sync-error", "ignore-write-error"].includes(BUG))
      throw new Error("invalid checksum in the log");
  }
  const text = lines.map((line) => `${line}\n`).join("");
  fs.ftruncateSync(logDescriptor, BUG === "rewrite-on-recovery" ? 0 : Buffer.byteLength(text));
  if (BUG === "rewrite-on-recovery") fs.writeFileSync(logDescriptor, text);
  fs.fsyncSync(logDescriptor);
  fs.fsyncSync(directoryDescriptor);
}

/** An error ends the process, unless `bug` is planted. */
function callOrExit(bug, call) {
  try {
    call();
  } catch (error) {
    if (BUG !== bug) throw error;
  }
}

export function appendEntries(list) {
  const isOmitted = ({ op }) =>
    (BUG === "memory-only-primary" && NODE === "1") || (BUG === "delete-not-logged" && op === "delete");
  const text = formatLog(list.filter((entry) => !isOmitted(entry)));
  callOrExit("ignore-write-error", () => fs.writeFileSync(logDescriptor, text));
  const isSynced = BUG !== "no-sync" && BUG !== "recover-from-first-follower";
  if (isSynced) callOrExit("ignore-sync-error", () => fs.fdatasyncSync(logDescriptor));
  entries.push(...list);
}

function compactLog() {
  const path = BUG === "rewrite-in-place" ? logPath : `${logPath}.tmp`;
  fs.closeSync(logDescriptor);
  logDescriptor = fs.openSync(path, "w");
  fs.writeFileSync(logDescriptor, formatLog(entries));
  if (BUG !== "rename-before-sync") fs.fsyncSync(logDescriptor);
  fs.renameSync(path, logPath);
  if (BUG === "rename-before-sync") fs.fsyncSync(logDescriptor);
  if (BUG !== "no-directory-sync") fs.fsyncSync(directoryDescriptor);
}

recoverLog();
if (COMPACTION_MS) setInterval(compactLog, Number(COMPACTION_MS));
