import { expect, test } from "vitest";
import { mountTestDisks } from "./mounted-disks.ts";

const listTree = "find . -mindepth 1 -name lost+found -prune -o -printf '%p %y\\n' | sort";

/** Each `sync` follows a write, since ext4 commits nothing for a clean file. No step renames over unsynced data. */
const scripts = {
  "a replaced file": ["echo >new; sync new", "mv new state", "touch marker", "rm old"],
  "a sync of another file": ["mkdir a", "touch a/b", "echo >>old; sync old", "mv a c", "ln c/b d", "rm c/b", "rmdir c"],
  "a sync of a directory": ["mkdir a", "rm old", "touch a/b; sync a", "mv a/b .", "ln -s b c"],
};

test.each(Object.entries(scripts))(
  "after %s, an ordered cut loses what ext4 does, or a suffix of that",
  async (_, steps) => {
    const disks = await mountTestDisks();
    const runSteps = (directory) =>
      disks.runShell(
        `set -e; mkdir ${directory}; cd ${directory}; touch old; sync . ..; ${steps.map((step) => `${step}; ${listTree}; echo`).join("; ")}`,
      );

    // With commit=600 only a sync commits the journal, so a copy of the image has the most that a power cut can lose.
    await disks.runShell(`set -e; cd ..; mkdir ext4 cut; truncate -s 16M image; mkfs.ext4 -q -b 4096 -E lazy_itable_init=0 image
    mount -o loop,commit=600 image ext4`);
    const trees = (await runSteps("../ext4/test")).split(/(?<=\n)\n/).slice(0, -1);
    const ext4Tree = await disks.runShell(
      `cd ..; cp image copy && mount -o loop copy cut && cd cut/test && ${listTree}`,
    );
    const possibleTrees = trees.slice(trees.indexOf(ext4Tree));
    expect(possibleTrees.length).toBeGreaterThan(2);

    const survivors = new Set();
    for (let seed = 0; seed < 40 && survivors.size < possibleTrees.length; seed++) {
      await runSteps(`seed${seed}`);
      await disks.injectFault("power-cut", [1], { seed });
      survivors.add(await disks.runShell(`cd seed${seed}; ${listTree}`));
    }
    expect(survivors).toEqual(new Set(possibleTrees));
  },
);

test("a strict cut undoes the changes of unsynced directories, names them, and leaves no stale entry", async () => {
  const disks = await mountTestDisks();
  await disks.runShell("mkdir synced other; printf old >other/state; printf kept >other/removed");
  await disks.call("syncDisks");
  await disks.runShell(`
    touch synced/file; sync synced
    cd other; rm removed; printf new >block; printf new >next; sync block next; mv next state; cat block state`);
  const effect = await (await disks.injectFault("power-cut", [1], { directoryModel: "strict" })).readEffect();
  expect(effect.lostEntries.map(({ node, operation, path }) => `${node} ${operation} ${path}`)).toEqual([
    "1 unlink other/removed",
    "1 create other/block",
    "1 create other/next",
    "1 rename other/state",
  ]);
  expect(effect.assumptions).toEqual([expect.stringMatching(/POSIX allows .* ext4 would usually have kept/)]);
  expect(await disks.runShell("test ! -e other/block && cat other/state other/removed synced/file")).toBe("oldkept");
});

test("a power cut at a crash site keeps that change and all earlier ones, whatever the seed", async () => {
  const disks = await mountTestDisks();
  for (const seed of [0, 1, 2]) {
    const fault = await disks.injectFault("crash-point", [1], {
      site: "rename #/c",
      crash: "power-cut",
      holdMs: 0,
      seed,
    });
    await disks.call("runOnNode", 1, `mkdir ${seed}; cd ${seed}; touch a b; mv b c`);
    await fault.revert();
    expect(await disks.runShell(`ls ${seed}`)).toBe("a\nc\n");
  }
});

test("entries are undone while a surviving process keeps their directory locked", async () => {
  const disks = await mountTestDisks();
  const loop = "import os\nopen('started', 'w')\nwhile not os.path.exists('stop'): os.path.exists('1/missing')";
  const survivor = disks.call("runOnNode", 2, `cd ..; python3 -c "${loop}"`);
  await disks.runShell("until test -e ../started; do sleep 0.01; done; touch $(seq 300)");
  await disks.injectFault("power-cut", [1], { directoryModel: "strict" });
  expect(await disks.runShell("touch ../stop; test ! -e 300 && ls")).toBe("");
  expect(await survivor).toEqual({ code: 0, output: "" });
});
