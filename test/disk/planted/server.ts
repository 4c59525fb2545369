// A replicated job server whose primary is always node 1. BUG plants one defect. Without one it is correct, because:
// - Only the primary creates entries, and it syncs each before it sends it, so all logs are prefixes of one sequence.
// - A client gets a reply only once a follower has synced every earlier entry too, so one wiped node loses nothing.
// - After each start the primary serves only once it has the entries of every follower, and a follower is ready only once
//   it has those of the primary.
import { connect, createServer } from "node:net";
import { createInterface } from "node:readline";
import { appendEntries, entries, getNextIndex } from "./log.ts";

const { BUG, HOST, HOSTS } = process.env;
const [primaryHost, ...followerHosts] = HOSTS.split(" ");
const isPrimary = HOST === primaryHost;
const port = 7411;
const maxPageBytes = 2 ** 22;

const jobsByScope = new Map();
const getJobs = (scope) => jobsByScope.get(scope) ?? jobsByScope.set(scope, new Map()).get(scope);

function applyEntry({ op, scope, id, command }) {
  if (op === "purge") getJobs(scope).clear();
  else if (op === "delete") getJobs(scope).delete(id);
  else getJobs(scope).set(id, { id, command, state: "pending" });
}

function storeEntries(list) {
  const missingEntries = list.filter(({ index }) => index >= getNextIndex());
  if (missingEntries.length) appendEntries(missingEntries);
  missingEntries.forEach(applyEntry);
}

/** The items from `start` on that fit in one message, and at least one. */
function takePage(items, start) {
  let [end, byteCount] = [start, 0];
  while (end < items.length && byteCount < maxPageBytes) byteCount += 200 + (items[end++].command?.length ?? 0);
  return items.slice(start, end);
}

/** The peers whose entries this node may still lack. It is not ready until there is none. */
const skipsRecovery = BUG === "serve-before-recovery" || BUG === "memory-only-primary";
const awaitedPeers = new Set(isPrimary ? (skipsRecovery ? [] : followerHosts) : [primaryHost]);
/** Every entry below this index is on a follower's disk. */
let replicatedIndex = followerHosts.length ? 0 : Number.POSITIVE_INFINITY;
const pendingReplies = [];
const sentCounts = new Map();

/** Stores what a peer's message has that this node lacks, and returns the message with what the peer lacks. */
function exchangeEntries({ host, nextIndex, entries: peerEntries }) {
  if (!isPrimary || awaitedPeers.has(host)) storeEntries(peerEntries);
  if (getNextIndex() >= nextIndex) awaitedPeers.delete(host);
  if (BUG === "recover-from-first-follower" && !awaitedPeers.has(host)) awaitedPeers.clear();
  const start = isPrimary && BUG === "resume-from-last-sent" ? (sentCounts.get(host) ?? 0) : nextIndex;
  const page = takePage(entries, start);
  sentCounts.set(host, start + page.length);
  replicatedIndex = Math.max(replicatedIndex, Math.min(nextIndex, getNextIndex()));
  while (pendingReplies[0]?.index <= replicatedIndex) pendingReplies.shift().send();
  return { op: "exchange", host: HOST, nextIndex: getNextIndex(), entries: page };
}

function serveClient({ op, scope, id, command, ids, limit, after }) {
  const jobs = getJobs(scope);
  if (op === "find") return { found: ids.filter((id) => jobs.has(id)), operations: ["delete"] };
  if (op === "list") {
    const start = Number(after ?? 0);
    const page = limit ? takePage([...jobs.values()], start) : [];
    const end = start + page.length;
    return { jobs: page, total: jobs.size, next: limit && end < jobs.size ? String(end) : undefined };
  }
  const removed = op === "purge" ? jobs.size : Number(jobs.has(id));
  if (op !== "submit" || !jobs.has(id)) storeEntries([{ index: getNextIndex(), op, scope, id, command }]);
  return { id, removed };
}

function serveRequest(request, sendReply) {
  if (request.op === "exchange") return sendReply(exchangeEntries(request));
  if (awaitedPeers.size) return sendReply({ status: "not-ready" });
  if (!isPrimary && !request.replica) return sendReply({ status: "redirect", primary: `${primaryHost}:${port}` });
  if (BUG === "ack-before-write" && request.op === "submit") sendReply({ id: request.id });
  const reply = serveClient(request);
  const isProbe = request.ids?.length === 0;
  if (!isPrimary || isProbe || getNextIndex() <= replicatedIndex) sendReply(reply);
  else pendingReplies.push({ index: getNextIndex(), send: () => sendReply(reply) });
}

const sendMessage = (socket, message) => socket.write(`${JSON.stringify(message)}\n`);

function readMessages(socket, handleMessage) {
  socket.setNoDelay().on("error", () => {});
  let isEnded = false;
  // At the end of the stream, readline also emits a line that the peer's death cut short.
  socket.prependListener("end", () => {
    isEnded = true;
  });
  createInterface(socket)
    .on("error", () => {})
    .on("line", (line) => isEnded || socket.destroyed || handleMessage(JSON.parse(line)));
}

/** A follower has one connection at a time, so no message of a dead primary can follow one of its successor. */
function followPrimary() {
  const socket = connect(port, primaryHost).on("close", () => setTimeout(followPrimary, 50));
  socket.setTimeout(1000, () => socket.destroy());
  readMessages(socket, (message) => {
    const answer = exchangeEntries(message);
    setTimeout(sendMessage, message.entries.length ? 0 : 10, socket, answer);
  });
  sendMessage(socket, { op: "exchange", host: HOST, nextIndex: getNextIndex(), entries: [] });
}

entries.forEach(applyEntry);
if (!isPrimary) followPrimary();
createServer((socket) =>
  readMessages(socket, (request) =>
    serveRequest(request, (reply) => sendMessage(socket, { seq: request.seq, status: "ok", ...reply })),
  ),
).listen(port, HOST);
