import { expect, test } from "vitest";
import { maskName } from "../../src/disk/crash-sites.ts";

test.each([
  ["member/wal/0000000000000000-00000000000a12ff.wal", "member/wal/#-#.wal"],
  ["member/snap/db", "member/snap/db"],
  ["pg_wal/00000001000000000000000A", "pg_wal/#"],
  ["pg_xact/000F", "pg_xact/#"],
  ["base/5/16384_fsm", "base/#/#_fsm"],
  ["PG_VERSION", "PG_VERSION"],
  ["appendonly.aof.12.incr.aof", "appendonly.aof.#.incr.aof"],
  ["alloc/5b0c1f7e-abcd-4e1f-beef-0123456789ab/log3", "alloc/#/log#"],
  ["S-R1F-abcdefgh/obs/A1BCDEFG", "S-R#F-#/obs/#"],
  ["tmpab_cdefg/data", "tmp#/data"],
  ["upload.k3jx9qwe", "upload.#"],
  ["objects/deadbeef", "objects/#"],
  ["_js_/S-R3F-yeIKhJk2/Index", "_js_/S-R#F-#/Index"],
])("the path %s is masked as %s", (path, expected) => {
  expect(path.split("/").map(maskName).join("/")).toBe(expected);
});
