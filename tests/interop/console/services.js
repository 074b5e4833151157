// Fake model and Telegram servers on loopback.

import { EventEmitter, once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

async function startServer(test, handler) {
  const server = createServer(async (request, response) => {
    handler(request.url, JSON.parse((await text(request)) || "{}"), response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  test.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/**
 * Each request consumes the next step of `script`; the default response is "Done.". A step is an error status, or a
 * list of texts, tool calls, raw chunks and promises to await. A list can have a `finishReason` property.
 */
export async function startFakeModel(test) {
  const model = { script: [], requests: [] };
  model.origin = await startServer(test, async (_, body, response) => {
    model.requests.push(body);
    const step = model.script.shift() ?? ["Done."];
    if (step.status) return response.writeHead(step.status).end(JSON.stringify({ error: { message: step.message } }));
    response.writeHead(200, { "content-type": "text/event-stream" });
    const writeChunk = (choice) =>
      response.write(`data: ${JSON.stringify({ choices: [{ index: 0, ...choice }] })}\n\n`);
    let callCount = 0;
    for (const part of step) {
      const id = `call${model.requests.length}x${callCount}`;
      if (part instanceof Promise) await part;
      else if (part.chunk) response.write(`data: ${JSON.stringify(part.chunk)}\n\n`);
      else if (part.name)
        writeChunk({ delta: { tool_calls: [{ index: callCount++, id, type: "function", function: part }] } });
      else writeChunk({ delta: { content: part } });
    }
    writeChunk({ delta: {}, finish_reason: step.finishReason ?? (callCount ? "tool_calls" : "stop") });
    response.end("data: [DONE]\n\n");
  });
  return model;
}

export function createToolCall(name, values) {
  return { name, arguments: JSON.stringify(values) };
}

export async function startFakeTelegram(test) {
  const updates = [];
  const updateEvents = new EventEmitter();
  const telegram = {
    token: `1:${"t".repeat(35)}`,
    sent: [],
    /** If true, the connection is reset after each send, so that its outcome is unknown. */
    shouldResetSends: false,
    /** Each send consumes the next of these Bot API errors, and is then not recorded in `sent`. */
    sendErrors: [],
    pushMessage(message) {
      updates.push({ update_id: updates.length + 1, message });
      updateEvents.emit("update");
    },
    pushText(text, first_name = "Test") {
      const from = { id: 7001, is_bot: false, first_name };
      this.pushMessage({
        message_id: updates.length + 1,
        date: 1_790_000_000,
        from,
        chat: { id: 7001, type: "private" },
        text,
      });
    },
  };
  telegram.origin = await startServer(test, async (url, body, response) => {
    const sendResult = (result) => response.end(JSON.stringify({ ok: true, result }));
    if (url.endsWith("/getMe")) return sendResult({ id: 1, is_bot: true, first_name: "Test", username: "test_bot" });
    if (url.endsWith("/getUpdates")) {
      const getPendingUpdates = () => updates.filter((update) => update.update_id >= (body.offset ?? 0));
      if (!getPendingUpdates().length)
        await once(updateEvents, "update", { signal: AbortSignal.timeout(20_000) }).catch(() => {});
      return sendResult(getPendingUpdates());
    }
    if (!url.endsWith("/sendMessage")) return sendResult(true);
    const error = telegram.sendErrors.shift();
    if (error) return response.writeHead(error.error_code).end(JSON.stringify({ ok: false, ...error }));
    telegram.sent.push(body.text);
    if (telegram.shouldResetSends) response.destroy();
    else sendResult({ message_id: 100 + telegram.sent.length, chat: { id: 7001, type: "private" } });
  });
  return telegram;
}
