import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";

import { Pool } from "../../../host/server/console/media/pool.js";

function enqueueFiles(pool, count, mebibytes) {
  const files = Array.from({ length: count }, () => ({
    size: mebibytes * 2 ** 20,
    inUse: false,
    load(signal) {
      this.signal = signal;
      return new Promise((resolve) => (this.finish = resolve));
    },
  }));
  files.forEach((file) => pool.enqueue(file));
  return files;
}

function getActiveIndexes(files) {
  return files.flatMap((file, index) => (file.signal?.aborted === false ? [index] : []));
}

async function finishAllLoads(files) {
  for (let round = 0; round < files.length; round++) {
    files.forEach((file) => file.finish?.());
    await setImmediate();
  }
}

test("two files load concurrently, and the queue keeps the newest 32", async () => {
  const files = enqueueFiles(new Pool(), 40, 1);
  assert.deepEqual(getActiveIndexes(files), [0, 1]);
  await finishAllLoads(files);
  assert.deepEqual([getActiveIndexes(files).length, getActiveIndexes(files)[2]], [34, 8]);
});

test("a file over the 60 MiB budget stays queued until another is released", async () => {
  const pool = new Pool();
  const files = enqueueFiles(pool, 4, 20);
  await finishAllLoads(files);
  assert.deepEqual(getActiveIndexes(files), [0, 1, 2]);
  pool.release(files[1]);
  await setImmediate();
  assert.deepEqual(getActiveIndexes(files), [0, 2, 3]);
});

test("prioritize evicts only files that are not in use", async () => {
  const pool = new Pool();
  const files = enqueueFiles(pool, 4, 20);
  await finishAllLoads(files);
  files[0].inUse = true;
  assert.ok(pool.prioritize(files[3]));
  assert.deepEqual(getActiveIndexes(files), [0, 2, 3]);
  files[2].inUse = files[3].inUse = true;
  assert.ok(!pool.prioritize(files[1]));
  assert.deepEqual(getActiveIndexes(files), [0, 2, 3]);
});
