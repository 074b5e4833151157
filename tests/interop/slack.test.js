// The Slack connector against emulate's Web API.

import assert from "node:assert/strict";
import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { createServer, request as forward } from "node:http";
import { join } from "node:path";
import { test } from "node:test";

import { startEmulator, Host, startScriptedModel } from "./host.js";

const BOT_TOKEN = randomUUID();
const USER_TOKEN = randomUUID();
const SEED = {
  slack: {
    users: [{ name: "test-bot" }, { name: "sender-1", real_name: "Test" }],
    channels: [{ name: "work" }],
    tokens: [
      { token: BOT_TOKEN, user: "test-bot" },
      { token: USER_TOKEN, user: "sender-1" },
    ],
  },
};
const WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/** emulate has no Socket Mode. This proxy adds a write-only WebSocket, and forwards every other request. */
async function startEmulatorWithSocketMode(test) {
  const server = createServer((request, response) => {
    if (request.url === "/api/apps.connections.open") {
      return response.end(JSON.stringify({ ok: true, url: "wss://wss-primary.slack.com/link/" }));
    }
    const upstreamRequest = forward(upstream + request.url, { method: request.method, headers: request.headers });
    request
      .pipe(upstreamRequest)
      .on("response", (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers)));
  });
  const connected = once(server, "upgrade").then(([request, socket]) => {
    const accept = createHash("sha1")
      .update(request.headers["sec-websocket-key"] + WEBSOCKET_GUID)
      .digest("base64");
    socket.write(
      `HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`,
    );
    return socket
      .on("error", () => {})
      .resume()
      .unref();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  test.after(() => server.close());
  const origin = `http://127.0.0.1:${server.address().port}`;
  const upstream = await startEmulator(test, "slack", SEED, origin);
  const deliverEvent = async (event) => {
    const text = Buffer.from(JSON.stringify({ type: "events_api", envelope_id: randomUUID(), payload: { event } }));
    (await connected).write(Buffer.concat([Buffer.of(0x81, 126, text.length >> 8, text.length & 0xff), text]));
  };
  return { origin, deliverEvent };
}

async function startHost(test, agent = 'kind = "echo"') {
  const { origin, deliverEvent } = await startEmulatorWithSocketMode(test);
  const callApi = async (token, method, fields = {}) => {
    const request = {
      method: "POST",
      headers: { authorization: `Bearer ${token}` },
      body: new URLSearchParams(fields),
    };
    const reply = await (await fetch(`${origin}/api/${method}`, request)).json();
    assert.ok(reply.ok, `${method}: ${reply.error}`);
    return reply;
  };
  const callAsUser = (...request) => callApi(USER_TOKEN, ...request);
  const channel = (await callAsUser("conversations.list")).channels.find((item) => item.name === "work").id;
  const getHistory = async () => (await callAsUser("conversations.history", { channel })).messages.reverse();
  const host = await Host.create(
    test,
    `agent = { ${agent} }
     [channels.slack]
     connector = "slack"
     allow_from = ["*"]
     origins = { "https://slack.com" = "${origin}", "wss://*.slack.com" = "${origin}", "https://slack-files.com" = "${origin}" }
     config = { bot_token = "${BOT_TOKEN}", app_token = "${randomUUID()}" }`,
  );
  return {
    host,
    callAsUser,
    channel,
    getHistory,
    deliverEvent,
    botId: (await callApi(BOT_TOKEN, "auth.test")).user_id,
  };
}

test("text and a file are posted as the bot, and a refusal is reported", async (t) => {
  const { host, channel, getHistory, botId } = await startHost(t);
  await writeFile(join(host.options.cwd, "report é.txt"), "figures");
  const { message_ids } = await host.runJson(
    "send",
    "slack",
    channel,
    "**a** <!channel>",
    "--markdown",
    "--file",
    "report é.txt",
  );

  const [text, share] = await getHistory();
  assert.deepEqual([text.user, share.user, text.ts, share.files[0].id], [botId, botId, ...message_ids]);
  assert.equal(text.text, "a &lt;!channel&gt;");
  assert.deepEqual(text.blocks[0].elements[0].elements[0], { type: "text", text: "a", style: { bold: true } });
  assert.equal(share.files[0].name, "report é.txt");
  const download = await fetch(share.files[0].url_private, { headers: { authorization: `Bearer ${USER_TOKEN}` } });
  assert.equal(await download.text(), "figures");
  await assert.rejects(
    host.runJson("send", "slack", "C0MISSING", "a"),
    ({ stdout }) => JSON.parse(stdout).outcome === "refused",
  );
});

test("a shared image reaches the model, which replies in the thread, edits, reacts and deletes", async (t) => {
  const calls = [];
  const requests = [];
  const { host, callAsUser, channel, getHistory, deliverEvent, botId } = await startHost(
    t,
    await startScriptedModel(t, calls, requests),
  );
  const image = Buffer.from("\x89PNG\r\n\x1a\n a picture", "latin1");
  const { upload_url, file_id } = await callAsUser("files.getUploadURLExternal", {
    filename: "a.png",
    length: image.length,
  });
  await fetch(upload_url, { method: "POST", body: image });
  const files = JSON.stringify([{ id: file_id }]);
  await callAsUser("files.completeUploadExternal", { files, channel_id: channel, initial_comment: `<@${botId}> look` });
  for (const text of ["draft", "mistake"]) await host.runJson("send", "slack", channel, text);
  const [share, draft, mistake] = await getHistory();

  const queueToolCall = (name, rest) => calls.push({ name, arguments: JSON.stringify({ channel: "slack", ...rest }) });
  const queueAction = (action, rest) =>
    queueToolCall("channel_action", { action, arguments: { destination: channel, ...rest } });
  queueToolCall("channel_send", { destination: channel, thread_id: share.ts, text: "seen" });
  queueAction("edit_message", { message_id: draft.ts, text: "final" });
  queueAction("react", { message_id: share.ts, emoji: "eyes" });
  queueAction("delete_message", { message_id: mistake.ts });
  host.start();
  await deliverEvent({ ...share, channel });
  await host.waitUntil("the run", async () => (await host.runJson("inbox", "list", "--state", "done")).length);

  const prompt = JSON.stringify(requests[0].messages);
  assert.ok(
    prompt.includes("Test (@sender-1)") && prompt.includes(`data:image/png;base64,${image.toString("base64")}`),
    prompt,
  );
  const [first, ...rest] = await getHistory();
  assert.deepEqual(
    [first.reactions, rest.map((item) => item.text)],
    [[{ name: "eyes", users: [botId], count: 1 }], ["final"]],
  );
  const { messages } = await callAsUser("conversations.replies", { channel, ts: share.ts });
  assert.deepEqual([messages[1].user, messages[1].text], [botId, "seen"]);
});
