import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { appendFile, readFile, writeFile } from "node:fs/promises";
import { test } from "node:test";

import { createToolCall, startFakeTelegram } from "./services.js";
import { MARKUP, ConsoleFixture } from "./fixture.js";

/** `channelConfig` is appended to the table of the channel. */
async function openWithTelegram(t, channelConfig = "") {
  const telegram = await startFakeTelegram(t);
  const config = `
    [channels.telegram]
    connector = "telegram"
    allow_from = ["7001"]
    config.token = "${telegram.token}"
    origins."https://api.telegram.org" = "${telegram.origin}"
    ${channelConfig}`;
  return { telegram, fixture: await ConsoleFixture.open(t, { config }) };
}

function createReplyStep(text) {
  return [createToolCall("channel_send", { channel: "telegram", destination: "7001", text })];
}

/** Builds an empty component that embeds `manifest`, which must be 128 bytes to 16 KiB long. */
function buildComponent(manifest) {
  const section = Buffer.from(`\x10chanbox-manifest${manifest}`);
  const header = [0, 0x61, 0x73, 0x6d, 0x0d, 0, 1, 0, 0, 0x80 | (section.length & 0x7f), section.length >> 7];
  return Buffer.concat([Buffer.from(header), section]);
}

test("a reply to a chat is sent only if it is approved", async (t) => {
  const { fixture, telegram } = await openWithTelegram(t);
  fixture.model.script.push(createReplyStep("no\u202eon"), createReplyStep(MARKUP));
  telegram.pushText(MARKUP, MARKUP);
  await fixture.navigateTo("Needs your approval");
  await fixture.waitForText(MARKUP, ".message small");
  await fixture.waitForText("no\\u{202e}on", ".approval");
  await fixture.clickButton("Deny");
  await fixture.waitForText(MARKUP, ".approval");
  await fixture.page.reload();
  await fixture.page.getByRole("button", { name: "Allow" }).press("Enter");
  await fixture.waitForReplies(1);
  assert.match(telegram.sent[0], /approval/i);
  assert.deepEqual(telegram.sent.slice(1), [MARKUP]);
  assert.deepEqual(await fixture.page.locator(".tool .badge").allInnerTexts(), ["Failed", "Done"]);
});

test("an approval updates a hidden tab's title, shows the exact arguments, and ignores a double click", async (t) => {
  const fixture = await ConsoleFixture.open(t);
  const { page } = fixture;
  const id = await fixture.createConversation();
  const createGatedCall = (text) => ({ name: "channel_configuration", arguments: text });
  fixture.model.script.push([
    createGatedCall('{"id": 1234567890123456789, "text": "a\u{e0100}"}'),
    createGatedCall('{"second": 2}'),
  ]);
  const setHidden = (value) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  await page.clock.install();
  await page.reload();
  await fixture.waitForText("What should the agent do?");
  await setHidden(true);
  const input = { method: "POST", headers: { "content-type": "application/json" }, body: '{"text": "look"}' };
  await fixture.fetchApi(`/sessions/${id}/input`, input);
  await fixture.host.waitUntil("a count in the title", async () => {
    await page.clock.fastForward(10_000);
    return (await page.title()) === "(1) chanbox";
  });
  await setHidden(false);

  await fixture.waitForText('"id": 1234567890123456789', ".approval");
  await fixture.waitForText("a\\u{e0100}", ".approval");
  await page.locator(".tool summary").first().click();
  await fixture.clickButton("Allow");
  await fixture.waitForText("second", ".approval");
  await fixture.waitForText("Result", ".tool[open]");
  // The second click of a double click, on the button that replaced the first one.
  await page.getByRole("button", { name: "Allow" }).dispatchEvent("click", { detail: 2 });
  await fixture.clickButton("Deny");
  await fixture.waitForReplies(1);
  assert.match(fixture.model.requests[1].messages.at(-1).content, /denied/);
});

test("failed and quarantined input and unknown sends are listed, and can be retried or discarded", async (t) => {
  const { fixture, telegram } = await openWithTelegram(t);
  const { page } = fixture;
  telegram.shouldResetSends = true;
  fixture.model.script.push(createReplyStep(MARKUP), { status: 400, message: `refused ${MARKUP}` });
  // The responses to the agent's connection test after the 400, and to the retried run.
  fixture.model.script.push(["OK"], ["NO_REPLY"]);
  telegram.pushMessage(MARKUP);
  telegram.pushText(MARKUP);
  await fixture.navigateTo("Needs your approval");
  await fixture.clickButton("Allow");
  await fixture.waitForText(`refused ${MARKUP}`, ".error-note");

  await fixture.navigateTo("Sends");
  await page.locator(".tabs").getByText("Unknown").click();
  await fixture.waitForText("It may have arrived");
  await fixture.waitForText(MARKUP, ".item");
  await fixture.navigateTo("Inbox");
  await fixture.waitForText("Quarantined", ".item");
  await fixture.clickButton("Retry");
  await fixture.waitForText("1 of its earlier sends", "dialog");
  await fixture.clickButton("Retry", page.getByRole("dialog"));
  await fixture.waitForCount(".item", 1);
  await page.getByText("Raw event").click();
  await fixture.waitForText(MARKUP, ".item pre");
  await fixture.clickButton("Discard");
  await fixture.waitForText("Nothing needs attention");
  const getStates = async () =>
    (await fixture.host.runJson("inbox", "list"))
      .map((item) => item.state)
      .sort()
      .join();
  await fixture.host.waitUntil("both items to finish", async () => (await getStates()) === "discarded,done");
});

test("an unanswered item shows its undelivered text, and is resent without another run", async (t) => {
  const { fixture, telegram } = await openWithTelegram(t, "auto_reply = true\nfailure_notices = false");
  telegram.sendErrors.push({ error_code: 403, description: "Forbidden: bot was blocked by the user" });
  fixture.model.script.push(createReplyStep(MARKUP));
  telegram.pushText("hello");
  await fixture.waitForText("1", "nav .pages .badge");
  await fixture.navigateTo("hello");
  await fixture.waitForText(MARKUP, ".timeline .undelivered");
  await fixture.navigateTo("Inbox");
  await fixture.waitForText("Not delivered to 7001 on telegram", ".item");
  await fixture.waitForText("bot was blocked", ".item");
  assert.deepEqual(await fixture.page.locator(".item .badge").allInnerTexts(), ["Unanswered"]);
  assert.deepEqual(await fixture.page.locator(".item button").allInnerTexts(), ["Discard", "Retry", "Resend"]);
  assert.equal(await fixture.page.getByText("scheduled for").count(), 0);

  const requestCount = fixture.model.requests.length;
  await fixture.clickButton("Resend");
  await fixture.host.waitUntil("the resend", () => telegram.sent.length);
  await fixture.waitForText("Nothing needs attention");
  await fixture.waitForCount("nav .pages .badge", 0);
  assert.deepEqual([telegram.sent, fixture.model.requests.length], [[MARKUP], requestCount]);
});

test("a rate-limited reply shows the time of its resend, and can be discarded", async (t) => {
  const { fixture, telegram } = await openWithTelegram(t, "auto_reply = true");
  telegram.sendErrors.push({ error_code: 429, description: "Too Many Requests", parameters: { retry_after: 3600 } });
  fixture.model.script.push(createReplyStep("later"));
  telegram.pushText("hello");
  await fixture.navigateTo("Inbox");
  await fixture.page.locator(".tabs").getByText("Unanswered").click();
  await fixture.waitForText(/^Resend scheduled for .*\d:\d\d/, ".item");
  await fixture.clickButton("Discard");
  await fixture.waitForText("No such messages");
  assert.deepEqual(telegram.sent, []);
});

test("a model outage is shown until a request succeeds", async (t) => {
  const fixture = await ConsoleFixture.open(t);
  await fixture.createConversation();
  fixture.model.script.push(...Array(100).fill({ status: 503, message: MARKUP }));
  await fixture.sendMessage("hello");
  await fixture.waitForText("Model problem", "nav .problems");
  await fixture.waitForText(MARKUP, "nav .problems");
  fixture.model.script.length = 0;
  await fixture.waitForReplies(1);
  await fixture.waitForCount("nav .problems p", 0);
});

test("a shared session is labelled, and is not reused as a new conversation", async (t) => {
  const { fixture, telegram } = await openWithTelegram(t);
  await fixture.killHost();
  const configPath = fixture.resolvePath("chanbox.toml");
  await writeFile(configPath, `session = "main"\n${await readFile(configPath, "utf8")}`);
  fixture.host.start(["run"]);
  fixture.model.script.push(createReplyStep("to the chat"));
  telegram.pushText("hello");
  const isDone = async () => (await fixture.host.runJson("inbox", "list"))[0]?.state === "done";
  await fixture.host.waitUntil("the item to finish", isDone);
  await fixture.killHost();

  await fixture.startHost(new URL(fixture.url).port);
  await fixture.navigateTo(/^main\s*Shared/);
  await fixture.waitForText("Shared by several chats", "h1");
  assert.notEqual(await fixture.createConversation(), "main");
});

test("a channel shows its health and permissions, and its form never contains the saved secret", async (t) => {
  const { fixture, telegram } = await openWithTelegram(t);
  const { page } = fixture;
  await fixture.navigateTo("Channels");
  await fixture.waitForText("Listening");
  await page.getByText("Permissions granted").click();
  await fixture.waitForText("sendMessage", ".permissions");
  await page.getByRole("link", { name: "Edit telegram" }).click();
  assert.equal(await page.getByLabel("Bot token").inputValue(), "");
  await page.getByLabel("Reply without approval").check();
  await page.getByLabel("Report failures in the chat").uncheck();
  await fixture.clickButton("Save");
  await fixture.waitForText("Automatic");
  fixture.model.script.push(createReplyStep("at once"));
  telegram.pushText("hello");
  await fixture.host.waitUntil("the reply", () => telegram.sent.includes("at once"));

  // The new channel stays disabled, because its origin is not redirected to a fake server.
  const secret = `2:${"s".repeat(35)}`;
  await page.getByRole("link", { name: "Add a channel" }).click();
  await page.getByLabel("Connector", { exact: true }).selectOption("telegram");
  await page.getByLabel("Enabled", { exact: true }).uncheck();
  await page.getByLabel("Bot token").fill(secret);
  await page.getByLabel("Allowed senders").fill(MARKUP.replaceAll(" ", "/"));
  await fixture.clickButton("Save");
  await fixture.waitForText("already a channel named telegram");
  await page.getByLabel("Name", { exact: true }).fill("second");
  await fixture.clickButton("Save");
  await fixture.waitForText("Disabled");
  await fixture.waitForText("class=injected", "dd");
  const responses = [await page.content(), await (await fixture.fetchApi("/channels")).text()];
  assert.ok(![...responses, await readFile(fixture.resolvePath("chanbox.toml"), "utf8")].join().includes(secret));
  const failureNotices = JSON.parse(responses[1]).channels.map((channel) => [channel.name, channel.failure_notices]);
  assert.deepEqual(Object.fromEntries(failureNotices), { second: true, telegram: false });
  await page.getByRole("link", { name: "Edit second" }).click();
  await page.getByPlaceholder("Saved.").waitFor();
  await fixture.clickButton("Remove");
  await fixture.clickButton("Remove", page.getByRole("dialog"));
  await fixture.waitForText("Listening");
  await fixture.waitForCount("main .card", 1);
});

test("the form has a control for each kind of field, and a connector's text is not parsed as markup", async (t) => {
  const fixture = await ConsoleFixture.open(t);
  const { page } = fixture;
  const wasm = buildComponent(`
    format = 1
    name = "fields"
    version = "1.0.0"
    description = "${MARKUP}"
    capabilities = []
    [config]
    type = "object"
    properties.word = { type = "string", title = "Word ${MARKUP}", description = "${MARKUP}", default = "${MARKUP}" }
    properties.count = { type = "integer" }
    properties.loud = { type = "boolean", default = true }
    properties.choice = { enum = [1, "${MARKUP}"] }
    properties.list = { type = "array" }`);
  await writeFile(fixture.resolvePath("fields.wasm"), wasm);
  const sha256 = createHash("sha256").update(wasm).digest("hex");
  const table = `[channels.fields]\nconnector = "fields.wasm"\nsha256 = "${sha256}"\nallow_from = ["a b"]\nenabled = false`;
  await appendFile(fixture.resolvePath("chanbox.toml"), `\n${table}\n`);
  await fixture.navigateTo("Channels");
  await fixture.waitForText(MARKUP);
  await page.getByRole("link", { name: "Edit fields" }).click();
  await page.getByLabel(`Word ${MARKUP}`).fill(MARKUP);
  await page.getByLabel("Count").fill("3");
  const senders = page.getByLabel("Allowed senders");
  await senders.fill(`c, d\n${await senders.inputValue()}`);
  await page.getByLabel("Loud").uncheck();
  await page.getByLabel("Choice").selectOption(MARKUP);
  await page.getByLabel("List").fill("[oops");
  await fixture.clickButton("Save");
  await fixture.waitForText("List must be JSON");
  await page.getByLabel("List").fill('["a"]');
  await appendFile(fixture.resolvePath("chanbox.toml"), "# edited meanwhile\n");
  await fixture.clickButton("Save");
  await fixture.waitForText("changed elsewhere");
  await fixture.clickButton("Save");
  await fixture.waitForText("Disabled");
  const { channels } = await (await fixture.fetchApi("/channels")).json();
  assert.deepEqual(channels[0].config, { word: MARKUP, count: 3, loud: false, choice: MARKUP, list: ["a"] });
  assert.deepEqual(channels[0].allow_from, ["c", "d", "a b"]);

  await page.getByRole("link", { name: "Edit fields" }).click();
  await page.getByLabel("Count").fill("1234567890123456789");
  await fixture.clickButton("Save");
  await page.getByRole("link", { name: "Edit fields" }).click();
  assert.equal(await page.getByLabel("Count").inputValue(), "1234567890123456789");
});
