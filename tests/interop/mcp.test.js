// `chanbox mcp` against the official SDK's client and the conformance suite, through the webhook connector.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { createHmac, randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { BINARY, Host, PACKAGES } from "./host.js";

const importSdkModule = (module) => import(new URL(`@modelcontextprotocol/sdk/dist/esm/client/${module}.js`, PACKAGES));
const [{ Client }, { StdioClientTransport }, { StreamableHTTPClientTransport }] = await Promise.all(
  ["index", "stdio", "streamableHttp"].map(importSdkModule),
);
const CONFORMANCE = fileURLToPath(new URL(".bin/conformance", PACKAGES));
const KEY = randomBytes(32);

async function startServer(test, handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  test.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** Creates a host with a webhook channel. `host.replies` records its sends. The text "hangs" gets no response. */
async function createHost(test) {
  const replies = [];
  const url = await startServer(test, async (incoming, response) => {
    replies.push((await json(incoming)).data.text);
    if (replies.at(-1) !== "hangs") response.writeHead(204).end();
  });
  const secret = `whsec_${KEY.toString("base64")}`;
  const host = await Host.create(
    test,
    `webhook_address = "127.0.0.1:0"
     [channels.hook]
     connector = "webhook"
     allow_from = ["*"]
     config = { secret = "${secret}", send_secret = "${secret}", url = "${url}/" }`,
  );
  const postWebhook = async (text) => {
    const [origin] = await host.waitUntil("the listen address", () =>
      host.log.match(/http:\/\/127[\d.:]+(?=\/webhooks)/),
    );
    const id = randomUUID();
    const now = Math.floor(Date.now() / 1000);
    const body = JSON.stringify({ type: "chanbox.message", data: { text } });
    const signature = `v1,${createHmac("sha256", KEY).update(`${id}.${now}.${body}`).digest("base64")}`;
    const headers = { "webhook-id": id, "webhook-timestamp": now, "webhook-signature": signature };
    await host.waitUntil(
      "the webhook to be accepted",
      async () => (await fetch(`${origin}/webhooks/hook`, { method: "POST", headers, body })).ok,
    );
  };
  return Object.assign(host, { replies, postWebhook });
}

async function startHttpServer(host) {
  host.start(["mcp", "--port", "0"]);
  const [url] = await host.waitUntil("the listen address", () => host.log.match(/http:\/\/127[\d.:]+\/mcp/));
  const token = await readFile(join(host.options.cwd, "chanbox.db.token"), "utf8");
  return { url: new URL(url), authorization: `Bearer ${token.trim()}` };
}

const TRANSPORT_FACTORIES = {
  async stdio(host) {
    const transport = new StdioClientTransport({ command: BINARY, args: ["mcp"], ...host.options, stderr: "pipe" });
    transport.stderr.on("data", (text) => (host.log += text));
    return transport;
  },
  async http(host) {
    const { url, authorization } = await startHttpServer(host);
    return new StreamableHTTPClientTransport(url, { requestInit: { headers: { authorization } } });
  },
};

for (const [name, createTransport] of Object.entries(TRANSPORT_FACTORIES)) {
  test(`over ${name}, the SDK's client answers an item, cancels a send and abandons an item`, async (test) => {
    const host = await createHost(test);
    const client = new Client({ name: "test", version: "1" });
    const transport = await createTransport(host);
    test.after(() => client.close());
    await client.connect(transport, { timeout: 120_000 });
    const callTool = async (name, input, options) =>
      (await client.callTool({ name, arguments: input }, undefined, options)).content.map((block) => block.text);
    const sendMessage = (text, options) =>
      callTool("channel_send", { channel: "hook", destination: "webhook", text }, options);

    const names = (await client.listTools()).tools.map((tool) => tool.name);
    assert.deepEqual(names, ["channel_list", "channel_send", "channel_action", "inbox_next", "inbox_finish"]);

    await host.postWebhook("first");
    const [item, input] = await callTool("inbox_next", {});
    assert.match(input, /hook · .*\n\nfirst/);
    await sendMessage("answer");
    assert.equal(JSON.parse(await callTool("inbox_finish", JSON.parse(item))).state, "done");
    assert.deepEqual(host.replies, ["answer"]);

    const controller = new AbortController();
    const pendingSend = assert.rejects(sendMessage("hangs", { signal: controller.signal }));
    await host.waitUntil("the send", () => host.replies.length === 2);
    controller.abort();
    await pendingSend;
    const sendRecord = await host.waitUntil("the send's outcome", async () =>
      (await host.runJson("sends", "list")).find((record) => record.error.includes("cancelled")),
    );
    assert.equal(sendRecord.outcome, "unknown");

    await host.postWebhook("second");
    await callTool("inbox_next", {});
    await transport.terminateSession?.();
    await client.close();
    await host.waitUntil(
      "an interruption",
      async () => (await host.runJson("inbox", "list"))[0].state === "interrupted",
    );
  });
}

test("clients with no session never hold the same item", async (test) => {
  const host = await createHost(test);
  const { url, authorization } = await startHttpServer(host);
  const callTool = async (name, input) => {
    const version = "2026-07-28";
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": version,
      "io.modelcontextprotocol/clientCapabilities": {},
    };
    const body = JSON.stringify({
      jsonrpc: "2.0",
      id: 1,
      method: "tools/call",
      params: { name, arguments: input, _meta },
    });
    const headers = {
      authorization,
      accept: "application/json, text/event-stream",
      "content-type": "application/json",
      "mcp-protocol-version": version,
      "mcp-method": "tools/call",
      "mcp-name": name,
    };
    const reply = await (await fetch(url, { method: "POST", headers, body })).text();
    return JSON.parse(JSON.parse(reply.match(/\{.*\}/)).result?.content[0].text ?? assert.fail(reply));
  };
  await host.postWebhook("hello");
  const item = await callTool("inbox_next", {});
  assert.deepEqual(await callTool("inbox_next", { wait_seconds: 0 }), { item: null });
  const send = { channel: "hook", text: "answer" };
  assert.equal((await callTool("channel_send", { ...send, destination: "another chat" })).outcome, "not_sent");
  assert.equal((await callTool("channel_send", { ...send, destination: "webhook" })).outcome, "sent");
  assert.equal((await callTool("inbox_finish", item)).state, "done");
  assert.equal((await host.runJson("sends", "list"))[0].item, item.item);
});

test("HTTP requires the token and a same-origin request, and passes the conformance suite", async (test) => {
  const host = await createHost(test);
  const { url, authorization } = await startHttpServer(host);
  const getStatus = async (headers) => (await fetch(url, { method: "POST", headers, body: "{}" })).status;
  assert.equal(await getStatus({}), 401);
  assert.equal(await getStatus({ authorization, origin: "http://localhost:1" }), 403);

  // The suite cannot send a token, so this proxy adds one and changes nothing else.
  const proxyOrigin = await startServer(test, (incoming, response) => {
    const options = { method: incoming.method, headers: { ...incoming.headers, authorization } };
    const upstreamRequest = request(url, options, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    incoming.pipe(upstreamRequest.on("error", () => response.destroy()));
  });
  for (const scenario of ["server-initialize", "ping", "tools-list", "dns-rebinding-protection"]) {
    const args = [CONFORMANCE, "server", "--url", `${proxyOrigin}/mcp`, "--scenario", scenario];
    const { stdout } = await promisify(execFile)(process.execPath, args, { cwd: host.options.cwd });
    assert.match(stdout, /Passed: ([1-9]\d*)\/\1, 0 failed/, scenario);
  }
});
