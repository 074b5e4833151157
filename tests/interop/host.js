// Runs the `chanbox` binary that $CHANBOX names, and starts `emulate` and a model on loopback.

import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

export const PACKAGES = new URL("../../target/interop/node_modules/", import.meta.url);

export const BINARY = resolve(process.env.CHANBOX);
const TIMEOUT_MS = 120_000;

/**
 * Starts one of emulate's services for the duration of `test`, and returns its origin. The URLs that it issues use
 * `publicOrigin`, if given.
 */
export async function startEmulator(test, service, seed, publicOrigin) {
  const { createEmulator } = await import(new URL("emulate/dist/api.js", PACKAGES));
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  const baseUrl = `http://127.0.0.1:${port}`;
  const emulator = await createEmulator({ service, port, baseUrl: publicOrigin ?? baseUrl, seed });
  test.after(() => emulator.close());
  return baseUrl;
}

/**
 * Starts a model that returns the tool calls in `calls`, one at a time, and then chooses silence. It appends each
 * request to `requests`.
 */
export async function startScriptedModel(test, calls, requests = []) {
  const server = createServer(async (request, response) => {
    requests.push(await json(request));
    const nextCall = calls.shift();
    const call = { index: 0, id: randomUUID(), type: "function", function: nextCall };
    const delta = nextCall ? { tool_calls: [call] } : { content: "NO_REPLY" };
    const chunk = { choices: [{ index: 0, delta, finish_reason: nextCall ? "tool_calls" : "stop" }] };
    response.writeHead(200, { "content-type": "text/event-stream", connection: "close" });
    response.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  test.after(() => server.close());
  return `base_url = "http://127.0.0.1:${server.address().port}/v1", model = "test"`;
}

/** A temporary working directory and the host process that runs in it. Both are removed when the test ends. */
export class Host {
  log = "";

  static async create(test, config) {
    const host = new Host();
    const cwd = await mkdtemp(join(tmpdir(), "chanbox-"));
    host.options = { cwd, env: { HOME: join(dirname(BINARY), "test-cache") }, maxBuffer: 1 << 26 };
    await writeFile(join(cwd, "chanbox.toml"), config);
    test.after(async () => {
      if (host.process?.kill()) await once(host.process, "exit");
      await rm(cwd, { recursive: true });
    });
    return host;
  }

  /** Starts a long-running command. */
  start(args = ["run"]) {
    this.process = spawn(BINARY, args, this.options);
    this.process.stderr.on("data", (text) => (this.log += text));
  }

  /** Runs a command with `--json`, which must succeed. */
  async runJson(...args) {
    return JSON.parse((await promisify(execFile)(BINARY, [...args, "--json"], this.options)).stdout);
  }

  /** Polls `condition` until it returns a truthy value, and returns that value. */
  async waitUntil(description, condition) {
    for (const deadline = Date.now() + TIMEOUT_MS; Date.now() < deadline; await sleep(20)) {
      const result = await condition();
      if (result) return result;
    }
    throw new Error(`timed out waiting for ${description}\n${this.log}`);
  }
}
