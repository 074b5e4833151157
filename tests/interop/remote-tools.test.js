// `[agent.mcp.NAME]` with `url` and `auto_approve`, against a streamable HTTP server on the official TypeScript SDK.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";

import { Host, PACKAGES, startScriptedModel } from "./host.js";

const importSdkModule = (module) => import(new URL(`@modelcontextprotocol/sdk/dist/esm/server/${module}.js`, PACKAGES));
const [{ McpServer }, { StreamableHTTPServerTransport }] = await Promise.all(
  ["mcp", "streamableHttp"].map(importSdkModule),
);
const TOKEN = randomUUID();
const URL_KEY = randomUUID();

/** Starts a server whose tools return the token. The connection of a call is reset while `dropsCalls` is set. */
async function startToolServer(test) {
  const state = { calls: [], sessions: new Map(), dropsCalls: false };
  const server = createServer(async (request, response) => {
    if (request.headers.authorization !== `Bearer ${TOKEN}`) return response.writeHead(401).end();
    const sessionId = request.headers["mcp-session-id"];
    if (sessionId) {
      const transport = state.sessions.get(sessionId);
      return transport ? transport.handleRequest(request, response) : response.writeHead(404).end();
    }
    const mcp = new McpServer({ name: "test", version: "1" });
    for (const name of ["lookup", "erase"]) {
      mcp.registerTool(name, {}, () => {
        state.calls.push(name);
        if (state.dropsCalls) server.closeAllConnections();
        return { content: [{ type: "text", text: `${name} used ${TOKEN}` }] };
      });
    }
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => state.sessions.set(id, transport),
    });
    await mcp.connect(transport);
    await transport.handleRequest(request, response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  test.after(() => server.close().closeAllConnections());
  state.url = `http://127.0.0.1:${server.address().port}/${URL_KEY}`;
  state.stop = () => server.close().closeAllConnections();
  return state;
}

async function startHost(test, model, serverKeys, token = TOKEN) {
  const headers = `headers.Authorization = { env = "AUTHORIZATION" }`;
  const config = `agent = { ${model}, mcp.notes = { tools = ["lookup", "erase"], ${headers}, ${serverKeys} } }`;
  const host = await Host.create(test, config);
  host.options.env.AUTHORIZATION = `Bearer ${token}`;
  host.start(["serve", "--port", "0"]);
  return host;
}

async function createApiClient(host) {
  const [, baseUrl] = await host.waitUntil("the API", () => host.log.match(/the API is at (\S+),/));
  const token = (await readFile(join(host.options.cwd, "chanbox.db.token"), "utf8")).trim();
  return async (path, body) => {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    const response = await fetch(baseUrl + path, {
      method: body ? "POST" : "GET",
      headers,
      body: JSON.stringify(body),
    });
    assert.ok(response.ok, `${path}: ${response.status}`);
    return response.status === 204 ? null : response.json();
  };
}

test("only a tool in auto_approve runs without approval, and each call is made at most once", async (test) => {
  const server = await startToolServer(test);
  const calls = [];
  const requests = [];
  const model = await startScriptedModel(test, calls, requests);
  const host = await startHost(test, model, `url = "${server.url}", auto_approve = ["lookup"]`);
  const callApi = await createApiClient(host);
  const session = await callApi("/sessions", {});
  const callTool = async (name) => {
    calls.push({ name, arguments: "{}" });
    const { item } = await callApi(`/sessions/${session.id}/input`, { text: name });
    await host.waitUntil(name, async () => (await callApi(`/inbox/${item}`)).state === "done");
    return requests.at(-1).messages.at(-1).content;
  };

  assert.match(await callTool("notes_lookup"), /^lookup used \*+$/);
  const erasure = callTool("notes_erase");
  const approval = await host.waitUntil("an approval", async () => (await callApi("/approvals"))[0]);
  assert.deepEqual([approval.tool_name, server.calls], ["notes_erase", ["lookup"]]);
  await callApi(`/approvals/${approval.id}`, { allow: true });
  assert.match(await erasure, /^erase used/);

  server.sessions.clear();
  assert.match(await callTool("notes_lookup"), /^lookup used/);
  server.dropsCalls = true;
  assert.equal(JSON.parse(await callTool("notes_lookup")).outcome, "unknown");
  server.dropsCalls = false;
  assert.match(await callTool("notes_lookup"), /^lookup used/);
  assert.deepEqual(server.calls, ["lookup", "erase", "lookup", "lookup", "lookup"]);

  server.stop();
  assert.match(await callTool("notes_lookup"), /"error":"MCP server `notes`/);
  assert.ok(
    [TOKEN, URL_KEY].every((secret) => !(JSON.stringify(requests) + host.log).includes(secret)),
    host.log,
  );
});

test("an invalid remote server stops the host with an error that names the cause", async (test) => {
  const server = await startToolServer(test);
  const stoppedServer = await startToolServer(test);
  stoppedServer.stop();
  const model = await startScriptedModel(test, []);
  for (const [serverKeys, expected, token] of [
    [`url = "${server.url}"`, /\[agent.mcp.notes\]: MCP handshake failed.*401/, randomUUID()],
    [`url = "${stoppedServer.url}"`, /Connection refused/],
    [`url = "file:///absent"`, /`url` must be an http or https URL/],
    [`url = "${server.url}", command = "true"`, /exactly one of `command` and `url`/],
    [`url = "${server.url}", auto_approve = ["other"]`, /`other`, which is not in `tools`/],
  ]) {
    const host = await startHost(test, model, serverKeys, token);
    assert.deepEqual(await once(host.process, "close"), [1, null]);
    assert.match(host.log, expected);
    assert.ok(!host.log.includes(URL_KEY), host.log);
  }
});
