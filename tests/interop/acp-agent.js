// An agent on the official ACP SDK, for tests/e2e/acp. The first word of a message selects its behaviour, and it appends
// each request that it receives to the file that $REQUESTS names. $RESUME is "resume", "load" or unset.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { appendFileSync, existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable, Writable } from "node:stream";

const PACKAGES = new URL("../../target/interop/node_modules/", import.meta.url);
const acp = await import(new URL("@agentclientprotocol/sdk/dist/v1/stable/acp.js", PACKAGES));

const PERMISSION_OPTIONS = ["allow_always", "allow_once", "reject_always", "reject_once"].map((kind) => ({
  optionId: kind,
  name: kind,
  kind,
}));

let session;
let cancellation;

function recordRequest(method, params) {
  const record = { method, params, pid: process.pid, cwd: process.cwd(), env: process.env };
  appendFileSync(process.env.REQUESTS, `${JSON.stringify(record)}\n`);
}

function sendUpdate(client, update) {
  return client.notify("session/update", { sessionId: session.sessionId, update });
}

async function streamText(client, text, sessionUpdate = "agent_message_chunk") {
  for (const word of text.split(/(?<= )/)) {
    await sendUpdate(client, { sessionUpdate, content: { type: "text", text: word } });
  }
}

function restoreSession(params) {
  if (!existsSync(join(params.cwd, params.sessionId))) throw acp.RequestError.resourceNotFound(params.sessionId);
  session = params;
  return {};
}

/** Reports a tool call, requests permission for it, and returns the selected option. */
async function requestPermission(client, fields) {
  const toolCall = { toolCallId: randomUUID(), status: "pending", ...fields };
  await sendUpdate(client, { sessionUpdate: "tool_call", ...toolCall });
  const { outcome } = await client.request("session/request_permission", {
    sessionId: session.sessionId,
    toolCall: { toolCallId: toolCall.toolCallId },
    options: PERMISSION_OPTIONS,
  });
  const decision = outcome.optionId ?? outcome.outcome;
  recordRequest("decision", decision);
  const status = decision === "allow_once" ? "completed" : "failed";
  await sendUpdate(client, { sessionUpdate: "tool_call_update", toolCallId: toolCall.toolCallId, status });
  return decision;
}

async function callHostTool(name, toolArguments) {
  const { Client } = await import(new URL("@modelcontextprotocol/sdk/dist/esm/client/index.js", PACKAGES));
  const { StdioClientTransport } = await import(
    new URL("@modelcontextprotocol/sdk/dist/esm/client/stdio.js", PACKAGES)
  );
  const [{ command, args }] = session.mcpServers;
  const mcp = new Client({ name: "test", version: "1" });
  await mcp.connect(new StdioClientTransport({ command, args }));
  recordRequest("tool_result", await mcp.callTool({ name, arguments: toolArguments }));
  await mcp.close();
}

async function answerPrompt({ params, client }) {
  const text = params.prompt.findLast((block) => block.type === "text").text;
  const message = text.split("\n\n").at(-1);
  const [behaviour, ...words] = message.split(" ");
  cancellation = Promise.withResolvers();
  switch (behaviour) {
    case "shell": {
      await streamText(client, "Let me check.");
      const fields = { title: "ls", kind: "execute", rawInput: { command: "ls" } };
      await streamText(client, `decision ${(await requestPermission(client, fields)).replace("_", " ")}`);
      break;
    }
    case "send": {
      const [destination, ...attachments] = words;
      if (attachments.length > 0) writeFileSync(join(session.cwd, "report.txt"), "content");
      if ((await requestPermission(client, { title: "Send", name: "mcp__chanbox__channel_send" })) === "allow_once") {
        await callHostTool("channel_send", { channel: "telegram", destination, text: "from the tool", attachments });
      }
      await streamText(client, "final text");
      break;
    }
    case "crash":
      // The child inherits standard output, so the host does not read end-of-file.
      recordRequest("child", spawn("sleep", ["600"], { stdio: "inherit" }).pid);
      return process.exit(3);
    case "hang":
      await streamText(client, "partial text");
      await cancellation.promise;
      await streamText(client, "late text");
      return { stopReason: "cancelled" };
    case "refuse":
      return { stopReason: "refusal" };
    case "login":
      if (!existsSync(`${process.env.REQUESTS}.login`)) throw acp.RequestError.authRequired();
      await streamText(client, "logged in");
      break;
    case "empty":
      break;
    case "quiet":
      await streamText(client, "NO_REPLY");
      break;
    default:
      await streamText(client, "private reasoning", "agent_thought_chunk");
      await streamText(client, behaviour === "[host]" ? "reminded" : `re: ${message}`);
  }
  return { stopReason: "end_turn" };
}

const handlers = {
  initialize: () => ({
    protocolVersion: acp.PROTOCOL_VERSION,
    agentInfo: { name: "test-agent", version: "1" },
    agentCapabilities: {
      loadSession: process.env.RESUME === "load",
      sessionCapabilities: process.env.RESUME === "resume" ? { resume: {}, systemPrompt: {} } : {},
    },
  }),
  "session/new": ({ params }) => {
    session = { ...params, sessionId: randomUUID() };
    writeFileSync(join(session.cwd, session.sessionId), "");
    return { sessionId: session.sessionId };
  },
  "session/resume": ({ params }) => restoreSession(params),
  "session/load": async ({ params, client }) => {
    const response = restoreSession(params);
    await streamText(client, "replayed text");
    return response;
  },
  "session/prompt": answerPrompt,
};

const agent = acp.agent({ name: "test-agent" });
for (const [method, handle] of Object.entries(handlers)) {
  agent.onRequest(method, (context) => {
    recordRequest(method, context.params);
    return handle(context);
  });
}
agent.onNotification("session/cancel", ({ params }) => {
  recordRequest("session/cancel", params);
  cancellation.resolve();
});
agent.connect(acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
