import { closeSync, openSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { readLines } from "../../src/platform/lines.ts";
import { commands, parseArguments } from "../../src/script/commands.ts";
import { completeLine } from "../../src/script/terminal.ts";
import { parseLine, quoteScriptWord, substituteVariable, unquoteScriptWord } from "../../src/script/words.ts";
import { createSandbox } from "../support/binary.ts";
import { forAll, forAllAsync } from "../support/property.ts";

const word = fc.stringMatching(/^[a-z$"'\\é[\]-][a-z#!$]{0,6}$/);
const blank = fc.stringMatching(/^[ \t]{1,3}$/);

test("spacing and a trailing comment make no difference to a command", () => {
  forAll(fc.array(word), blank, fc.string(), (words, separator, comment) => {
    expect(parseLine(`${separator}${["jobsub", ...words].join(separator)}${separator}#${comment}`)).toEqual({
      name: "jobsub",
      words,
    });
  });
});

test("any path survives quoting, and is never an option, a comment or a variable", () => {
  const path = fc.oneof(fc.string({ unit: "binary" }), fc.string(), fc.constantFrom("--lost", "#a", "$jobid", '"a"'));
  forAll(fc.constantFrom("expect-acked", "expect-completed"), fc.array(path), (name, paths) => {
    const line = [name, ...paths.map(quoteScriptWord), '# "comment"'].join(" ");
    const { words } = parseLine(line);
    expect(words.filter((quoted) => /^[-#$]|[\r\n\0]/.test(quoted))).toEqual([]);
    expect(words.map((quoted) => unquoteScriptWord(substituteVariable(quoted, {})))).toEqual(paths);
  });
});

test("quotes are ordinary characters in a command that takes no path", () => {
  for (const name of ["echo", "jobsub", "client"]) expect(parseLine(`${name} "a  b"`).words).toEqual(['"a', 'b"']);
});

test("what follows ! is untouched", () => {
  forAll(blank, fc.string(), (separator, shell) => parseLine(`${separator}!${shell}`).shell === shell);
});

test("a word with anything before its $ stays as typed", () => {
  forAll(word, fc.constantFrom("$?", "$jobid", "$jobcount"), (before, name) => {
    expect(substituteVariable(before + name, {})).toBe(before + name);
  });
});

test("any arguments either parse or are a usage error", () => {
  const argument = fc.oneof(word, fc.string(), fc.constantFrom("-a", "--settle", "timeout", "0", "5", "h:1", "0-0-1"));
  forAll(fc.constantFrom(...Object.keys(commands)), fc.array(argument, { maxLength: 4 }), (name, words) => {
    try {
      return typeof parseArguments(name, words) === "function";
    } catch (error) {
      return error.status === 2 && error.message.includes(`usage: ${name}`);
    }
  });
});

test("a file's lines are the same however they end", async () => {
  const sandbox = createSandbox();
  const line = fc.string({ unit: "grapheme", minLength: 1 }).filter((text) => !/[\r\n\0\ufeff]/.test(text));
  const shape = fc.tuple(fc.constantFrom("", "\ufeff"), fc.constantFrom("\n", "\r\n", "\r"), fc.boolean());
  await forAllAsync(fc.array(line, { minLength: 1 }), shape, async (lines, [mark, end, terminated]) => {
    sandbox.write("f", mark + lines.join(end) + (terminated ? end : ""));
    const fd = openSync(sandbox.getPath("f"), "r");
    expect((await Array.fromAsync(readLines(fd))).flatMap((batch) => batch.lines)).toEqual(lines);
    closeSync(fd);
  });
});

test.for([
  ["wait-p", ["wait-primary "]],
  ["expect-job", ["expect-jobs", "expect-job"]],
  ["help jobp", ["jobpurge "]],
  ["set t", ["timeout "]],
  ["expect-acked --se", ["--settle "]],
  ["expect-acked --s", ["--strict", "--settle"]],
  ["echo $jobi", ["$jobid"]],
])("%s completes to %j", ([line, choices]) => {
  expect(completeLine(line)[0]).toEqual(choices);
});
