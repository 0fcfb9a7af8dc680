import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { initSync } from "../pkg/ftrs.js";
import { Model } from "../pkg/node.js";

const readFixture = (name) =>
  readFileSync(new URL(`../../../tests/released/${name}`, import.meta.url));
const model = new Model(readFixture("auto-softmax.bin"));

// This runs first, because memory that another test has freed would hide a leak.
test("memory does not grow with calls, errors or reloads", () => {
  const bytes = readFixture("auto-softmax.bin");
  const text = "I need a refund ".repeat(1000);
  const measureMemory = (callCount) => {
    for (let i = 0; i < callCount; i++) {
      const reloaded = new Model(bytes);
      reloaded.predictBatch([text]);
      assert.throws(() => reloaded.predictBatch([text, null]));
      reloaded.free();
    }
    return initSync().memory.buffer.byteLength;
  };
  assert.equal(measureMemory(10), measureMemory(1000));
});

test("invalid arguments throw an error that names them", () => {
  const cases = [
    [() => new Model("model.bin"), /^bytes must be a Uint8Array or an ArrayBuffer/],
    [() => new Model(readFixture("pruned.ftz"), { lowercase: 1 }), /^lowercase must be a boolean/],
    [() => model.scoreInScope(["a"]), /scope/],
    [() => model.predict(), /^text must be a string, but it is of type undefined/],
    [() => model.predict(["a"]), /^text must be a string/],
    [() => model.predict("a", 2), /^options must be an object, but it is 2/],
    [() => model.predict("a", { k: 0 }), /^k needs to be 1 or higher/],
    [() => model.predict("a", { k: 1.5 }), /^k must be an integer, but it is 1.5/],
    [() => model.predict("a", { threshold: "0.5" }), /^threshold must be a number/],
    [() => model.predict("a", { threshold: NaN }), /^threshold is not a number/],
    [() => model.predictBatch("a"), /^texts must be an array/],
    [() => model.predictBatch(["a", null]), /^texts\[1\] must be a string, but it is null/],
    [() => model.embedWord(7), /^word must be a string/],
    [() => new Model(readFixture("skipgram.bin")).predict("a"), /supervised/],
  ];
  const expected = model.predict("I need a refund");
  for (const [call, message] of cases) assert.throws(call, { code: "INVALID_ARGUMENT", message });
  assert.deepEqual(model.predict("I need a refund"), expected);
});

test("a lone surrogate is read as U+FFFD", () => {
  assert.deepEqual(model.predict("refund \ud83d"), model.predict("refund \ufffd"));
});

test("a freed model throws", () => {
  const freed = new Model(readFixture("pruned.ftz"));
  freed.free();
  assert.throws(() => freed.predict("a"), /null pointer/);
});

test("a model that is too large is refused", () => {
  assert.throws(() => new Model(new ArrayBuffer(2 ** 31)), { code: "OUT_OF_MEMORY" });
});

// Sizes have 32 bits here, so they can overflow where they do not in the other builds.
test("a damaged model throws an error with a code, and never traps", () => {
  let rejectedCount = 0;
  for (const name of ["auto-softmax.bin", "fasttext-hs.bin", "pruned.ftz"]) {
    const original = readFixture(name);
    assert.throws(() => new Model(original.subarray(0, 200)), { code: "INVALID_MODEL" });
    for (let offset = 0; offset < original.length - 4; offset += offset < 128 ? 4 : 61) {
      for (const value of [-1, 2 ** 30, 2 ** 31 - 1]) {
        const bytes = Buffer.from(original);
        bytes.writeInt32LE(value, offset);
        let damaged;
        try {
          damaged = new Model(bytes);
          damaged.predict("I need a refund", { k: -1 });
        } catch (error) {
          assert.ok(error.code, `${name}, with ${value} at byte ${offset}: ${error}`);
          rejectedCount++;
        }
        damaged?.free();
      }
    }
  }
  assert.ok(rejectedCount > 100);
});
