import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseUrl } from "../../src/backends/registry.ts";
import { xceSystem } from "../../src/backends/xce/system.ts";
import { findInvalidReplyField, findInvalidRequestField } from "../../src/backends/xce/wire.ts";
import { canonicalizeId, formatId, generateId, getIdBlock, parseId } from "../../src/client/ids.ts";
import { formatUrl, splitAddress } from "../../src/client/url.ts";
import { createDecoder, encodeFrame, maxFrameBytes } from "../../src/platform/json-lines.ts";
import { forAll, jobNumber } from "../support/property.ts";

describe("job ids", () => {
  test("every spelling of a job is frame id", () => {
    forAll(jobNumber, fc.stringMatching(/^0{0,4}$/), fc.constantFrom("", "-0"), (number, zeros, tail) => {
      expect(canonicalizeId(`0-0-${zeros}${number}${tail}`)).toBe(`0-0-${number}-0`);
    });
  });

  test("an id survives being written and read", () => {
    forAll(jobNumber, fc.nat(100_000), (number, element) => {
      const id = { number: String(number), element };
      expect(parseId(formatId(id))).toEqual(id);
    });
  });

  test("a number from 2^63 up is malformed", () => {
    forAll(fc.bigInt({ min: 2n ** 63n, max: 2n ** 70n }), (number) => canonicalizeId(`0-0-${number}-0`) === undefined);
  });

  test("the fast path to the canonical form agrees with the parser", () => {
    forAll(fc.stringMatching(/^0-0-[0-9]{0,21}[-0-9[\]]{0,4}$/), (text) => {
      const id = parseId(text);
      expect(canonicalizeId(text)).toBe(id && formatId(id));
    });
  });

  test("new ids are valid, distinct and use all 63 bits", () => {
    const ids = Array.from({ length: 2000 }, () => generateId());
    expect(new Set(ids.map(canonicalizeId))).toEqual(new Set(ids));
    expect(new Set(ids).size).toBe(2000);
    expect(ids.some((id) => BigInt(parseId(id).number) >= 2n ** 62n)).toBe(true);
  });

  test("new ids are spread evenly, and lie in one block or two", () => {
    const ids = Array.from({ length: 1600 }, (_, index) => generateId(index % 2 ? 2 : undefined));
    const buckets = Map.groupBy(ids, (id) => BigInt(parseId(id).number) >> 59n);
    expect([...buckets.values()].map(({ length }) => Math.round(length / 20))).toEqual(Array(16).fill(5));
    expect(new Set(ids.map(getIdBlock)).size).toBeLessThanOrEqual(2);
  });
});

describe("URLs", () => {
  const host = fc.oneof(
    fc.ipV4(),
    fc.domain(),
    fc.ipV6().map((address) => `[${address}]`),
  );
  const address = fc.tuple(host, fc.integer({ min: 1, max: 65_535 })).map((parts) => parts.join(":"));
  const masters = fc.uniqueArray(address, { minLength: 1, maxLength: 5 });

  test("a URL survives being written and read, with or without its scheme", () => {
    forAll(masters, fc.stringMatching(/^[a-zA-Z0-9-]{1,40}$/), (masters, scope) => {
      const url = { scheme: "xce", system: xceSystem, masters, scope, options: {} };
      expect(parseUrl(formatUrl(url))).toEqual(url);
      expect(parseUrl(`${masters}/${scope}`)).toEqual(url);
    });
  });

  test("any text either parses or is a usage error", () => {
    const piece = fc.oneof(fc.string(), fc.constantFrom("xce://", "exec:", "h:1", ",", "/", "?", "[", "]", "a=b"));
    forAll(fc.array(piece), (pieces) => {
      try {
        return parseUrl(pieces.join("")).masters.length > 0;
      } catch (error) {
        return error.status === 2;
      }
    });
  });

  test.for([
    "h",
    "h:0",
    "h:65536",
    "::1:80",
    "h:1,",
    "h:1,h:1",
    "h:1/a_b",
    `h:1/${"a".repeat(41)}`,
    "h:1?x=1",
    "exec:",
  ])("%s is refused", (text) => expect(() => parseUrl(text)).toThrow(expect.objectContaining({ status: 2 })));

  test("case, spaces and a last slash make no difference", () => {
    expect(parseUrl(" XCE://Host:1, other:2/ ")).toEqual(parseUrl("host:1,other:2/xce-test"));
  });

  test("an IPv6 host loses its brackets", () => {
    expect(splitAddress("[::1]:80")).toEqual({ host: "::1", port: 80 });
  });
});

describe("the wire decoder", () => {
  test("gives the same frames however the bytes are cut", () => {
    const frame = fc.record({ seq: fc.nat(), text: fc.string({ unit: "grapheme" }) }, { noNullPrototype: true });
    forAll(fc.array(frame), fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1 }), (frames, sizes) => {
      const bytes = Buffer.from(frames.map(encodeFrame).join(""));
      const decodedFrames = [];
      const decodeChunk = createDecoder((frame) => decodedFrames.push(frame));
      for (let offset = 0, chunkIndex = 0; offset < bytes.length; chunkIndex++) {
        const size = sizes[chunkIndex % sizes.length];
        decodeChunk(bytes.subarray(offset, offset + size));
        offset += size;
      }
      expect(decodedFrames).toEqual(frames);
    });
  });

  test("never passes on a line that has no seq", () => {
    forAll(fc.oneof(fc.json(), fc.string()), (line) => {
      expect(() => createDecoder(() => {})(Buffer.from(`${line}\n`))).toThrow(/not JSON|no seq/);
    });
  });

  test("takes a line of 16 MiB, and no more", () => {
    const line = (size) => Buffer.from(`${'{"seq":1}'.padEnd(size)}\n`);
    const decodedFrames = [];
    createDecoder((frame) => decodedFrames.push(frame))(line(maxFrameBytes));
    expect(decodedFrames).toEqual([{ seq: 1 }]);
    expect(() => createDecoder(() => {})(line(maxFrameBytes + 1))).toThrow(/16 MiB/);
  });

  test("checks a frame of any shape without crashing", () => {
    const field = fc.constantFrom("jobs", "found", "ids", "total", "id", "scope", "primary");
    const tag = fc.constantFrom("ok", "redirect", "list", "find", "constructor", "__proto__", null, 3);
    forAll(fc.dictionary(field, fc.jsonValue()), tag, (fields, name) => {
      const frame = { ...fields, seq: 1, status: name, op: name };
      for (const invalidField of [findInvalidRequestField(frame), findInvalidReplyField(frame, "list")])
        expect(invalidField ?? "valid").toBeTypeOf("string");
    });
  });
});
