import assert from "node:assert/strict";
import { test } from "node:test";

import { createToolCall } from "./services.js";
import { ConsoleFixture } from "./fixture.js";

function buildUsageChunk(inputTokens, outputTokens, cachedTokens) {
  const usage = {
    prompt_tokens: inputTokens,
    completion_tokens: outputTokens,
    prompt_tokens_details: { cached_tokens: cachedTokens },
  };
  return { chunk: { choices: [], usage } };
}

test("each run shows its token usage, and a truncated reply shows a warning", async (t) => {
  const fixture = await ConsoleFixture.open(t);
  await fixture.createConversation();
  fixture.model.script.push(
    [createToolCall("channel_list", {}), buildUsageChunk(2000, 10, 0)],
    ["Complete.", buildUsageChunk(2100, 5, 1900)],
    Object.assign(["Trunca", buildUsageChunk(2200, 7, 0)], { finishReason: "length" }),
  );
  await fixture.sendMessage("first");
  await fixture.waitForReplies(1);
  await fixture.sendMessage("second");
  await fixture.waitForReplies(2);
  await fixture.waitForCount(".usage", 2);

  await fixture.page.reload();
  await fixture.waitForCount(".usage", 2);
  assert.deepEqual(await fixture.page.locator(".reply + .usage").allInnerTexts(), [
    "Tokens: 4,100 input (1,900 cached), 15 output",
  ]);
  assert.deepEqual(await fixture.page.locator(".reply + .warning + .usage").allInnerTexts(), [
    "Tokens: 2,200 input, 7 output",
  ]);
});
