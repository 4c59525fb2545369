// A stand-in coding agent. It appends what it receives to NAME.bytes and NAME.messages.
// The message `run FILE` starts a turn that runs that shell script. The second argument selects a defect.

import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";

const [name, defect] = process.argv.slice(2);
const rule = "─".repeat(60);
let transcript = ["Welcome"];
let input = "";
let pending = "";
let isPasting = false;
let mode = "idle";
// As in vim, "/cl" is consumed as commands, and the rest of "/clear" is inserted.
let isNormalMode = false;

function drawScreen() {
  const shownInput = input.length > 800 ? "[Pasted text #1]" : input;
  const inputText = shownInput.replaceAll("\n", "\r\n  ") || "\x1b[7mT\x1b[0;2mry something\x1b[0m";
  const prompt = [rule, `❯\u00a0${inputText}`, rule, "  ? for shortcuts"];
  const bottomLines = {
    idle: prompt,
    busy: ["✻ Working… (esc to interrupt)", ...prompt],
    dialog: ["Do you want to proceed?", "❯ 1. Yes", "  2. No", ...prompt],
    unrecognised: ["Something else"],
  }[mode];
  process.stdout.write(`\x1b[H\x1b[2J${[...transcript, ...bottomLines].join("\r\n")}`);
}

function endTurn(next) {
  mode = next;
  isNormalMode = defect === "vim";
  if (defect === "cooked") process.stdin.setRawMode(false);
  drawScreen();
  if (defect === "exit") process.stdout.write("\r\n", () => process.exit());
  if (defect === "suspend") process.stdout.write("\r\n", () => process.kill(process.pid, "SIGSTOP"));
}

function submitMessage(message) {
  appendFileSync(`${name}.messages`, `${JSON.stringify({ message, mode })}\n`);
  if (message === "/clear") {
    transcript = defect === "ignore-clear" ? [...transcript, "Unknown command"] : [];
    mode = "busy";
    if (defect !== "stuck") setTimeout(endTurn, 100, "idle");
  } else if (message.startsWith("run ")) {
    transcript.push(message);
    mode = "busy";
    const nextMode = ["busy", "dialog", "unrecognised"].includes(defect) ? defect : "idle";
    spawn("sh", [message.slice(4)], { stdio: "ignore", detached: true }).on("exit", () => endTurn(nextMode));
  }
}

function receiveInput(text) {
  appendFileSync(`${name}.bytes`, text);
  pending += text;
  while (pending && !(pending.startsWith("\x1b") && pending.length < 6)) {
    const key = pending.slice(0, pending.startsWith("\x1b") ? 6 : 1);
    pending = pending.slice(key.length);
    if (key.length > 1) isPasting = key === "\x1b[200~";
    else if (isNormalMode) isNormalMode = key !== "l";
    else if (key !== "\r" || isPasting) input += key;
    else {
      submitMessage(input);
      input = "";
    }
  }
  drawScreen();
}

process.stdin.setRawMode(true);
process.stdin.setEncoding("utf8").on("data", receiveInput);
if (defect !== "unbracketed") process.stdout.write("\x1b[?2004h");
drawScreen();
