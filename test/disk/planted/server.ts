// Stores jobs in a log of checksummed lines, which followers pull from the primary. BUG plants one defect.
import { createHash } from "node:crypto";
import fs from "node:fs";
import { connect, createServer } from "node:net";
import { createInterface } from "node:readline";

const { BUG, COMPACTION_MS, DATA_DIR, HOST, HOSTS } = process.env;
const [primaryHost] = HOSTS.split(" ");
const port = 7411;
const logPath = `${DATA_DIR}/log`;
const entries = [];
const jobsByScope = new Map();

const getChecksum = (text) => createHash("md5").update(text).digest("hex");
// Each line spans a sector boundary, so that any write can be torn.
const formatLine = (entry, text = JSON.stringify(entry).padEnd(600)) => `${getChecksum(text)}${text}\n`;
const formatLog = (list) => list.map((entry) => formatLine(entry)).join("");
const getNextIndex = () => (entries.at(-1)?.index ?? -1) + 1;
const getJobs = (scope) => jobsByScope.get(scope) ?? jobsByScope.set(scope, new Map()).get(scope);

function applyEntry(entry) {
  const { op, scope, id, command } = entry;
  entries.push(entry);
  if (op === "purge") getJobs(scope).clear();
  else getJobs(scope).set(id, { id, command, state: "pending" });
}

function recoverLog() {
  const descriptor = fs.openSync(logPath, "a+");
  const lines = fs.readFileSync(logPath, "latin1").split("\n");
  const tornTail = lines.pop();
  if (tornTail && BUG === "reset-on-torn-tail") lines.length = 0;
  for (const line of lines) {
    if (line.startsWith(getChecksum(line.slice(32)))) applyEntry(JSON.parse(line.slice(32)));
    else if (!["skip-invalid-record", "ignore-sync-error"].includes(BUG))
      throw new Error("invalid checksum in the log");
  }
  fs.ftruncateSync(descriptor, lines.map((line) => `${line}\n`).join("").length);
  fs.fsyncSync(descriptor);
  return descriptor;
}

let logDescriptor = recoverLog();

/** An error ends the process, unless `bug` is planted. */
function callOrExit(bug, call) {
  try {
    call();
  } catch (error) {
    if (BUG !== bug) throw error;
  }
}

function appendEntries(list) {
  callOrExit("ignore-write-error", () => fs.writeFileSync(logDescriptor, formatLog(list)));
  if (BUG !== "no-sync") callOrExit("ignore-sync-error", () => fs.fdatasyncSync(logDescriptor));
  for (const entry of list) applyEntry(entry);
}

function compactLog() {
  const path = BUG === "rewrite-in-place" ? logPath : `${logPath}.tmp`;
  fs.closeSync(logDescriptor);
  logDescriptor = fs.openSync(path, "w");
  fs.writeFileSync(logDescriptor, formatLog(entries));
  if (BUG !== "rename-before-sync") fs.fsyncSync(logDescriptor);
  fs.renameSync(path, logPath);
  if (BUG === "rename-before-sync") fs.fsyncSync(logDescriptor);
}

let sentEntryCount = 0;

function serveRequest({ op, scope, id, command, ids, limit, replica, nextIndex }, sendReply) {
  const jobs = getJobs(scope);
  if (HOST !== primaryHost && !replica) sendReply({ status: "redirect", primary: `${primaryHost}:${port}` });
  else if (op === "find") sendReply({ found: ids.filter((id) => jobs.has(id)) });
  else if (op === "list") sendReply({ jobs: limit ? [...jobs.values()] : [], total: jobs.size });
  else if (op === "pull") {
    sendReply({ entries: entries.slice(BUG === "resume-from-last-sent" ? sentEntryCount : nextIndex) });
    sentEntryCount = entries.length;
  } else {
    const reply = { id, removed: jobs.size };
    if (BUG === "ack-before-write") sendReply(reply);
    if (!jobs.has(id)) appendEntries([{ index: getNextIndex(), op, scope, id, command }]);
    if (BUG !== "ack-before-write") sendReply(reply);
  }
}

function readMessages(socket, handleMessage) {
  socket.setNoDelay().on("error", () => {});
  createInterface(socket)
    .on("error", () => {})
    .on("line", (line) => line.endsWith("}") && handleMessage(JSON.parse(line)));
}

function followPrimary() {
  const socket = connect(port, primaryHost).on("close", () => setTimeout(followPrimary, 50));
  const pullEntries = () => socket.write(`${JSON.stringify({ op: "pull", nextIndex: getNextIndex() })}\n`);
  readMessages(socket, (reply) => {
    if (reply.entries.length) appendEntries(reply.entries);
    setTimeout(pullEntries, 10);
  });
  pullEntries();
}

if (HOST !== primaryHost) followPrimary();
if (COMPACTION_MS) setInterval(compactLog, Number(COMPACTION_MS));
createServer((socket) =>
  readMessages(socket, (request) =>
    serveRequest(request, (reply) => socket.write(`${JSON.stringify({ seq: request.seq, status: "ok", ...reply })}\n`)),
  ),
).listen(port, HOST);
