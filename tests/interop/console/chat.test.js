import assert from "node:assert/strict";
import { test } from "node:test";

import { Host } from "../host.js";
import { createToolCall } from "./services.js";
import { MARKUP, ConsoleFixture, createBrowserContext } from "./fixture.js";

test("a reply streams into two tabs, and a reload mid-stream loses no text", async (t) => {
  const fixture = await ConsoleFixture.open(t);
  const { page, model } = fixture;
  await fixture.createConversation();
  const secondPage = await fixture.context.newPage();
  await secondPage.goto(page.url());
  await fixture.waitForText("What should the agent do?", "main", secondPage);

  let resumeStream;
  const remainingText = `half**\n\n- ${MARKUP}\n- [a](javascript:alert(1)) ![b](http://127.0.0.1:1/b.png)`;
  model.script.push(
    [createToolCall("channel_list", {})],
    ["First ", "half, ", new Promise((resolve) => (resumeStream = resolve)), "**second ", remainingText],
  );
  await fixture.sendMessage(MARKUP);
  await fixture.waitForText("First half,", ".reply", secondPage);
  await page.reload();
  await fixture.waitForText("First half,");
  resumeStream();
  for (const tab of [page, secondPage]) {
    await fixture.waitForText(MARKUP, ".reply li", tab);
    assert.deepEqual(await tab.locator(".reply > div > p").allInnerTexts(), ["First half, second half"]);
    assert.deepEqual(await tab.locator(".reply :is(a, img)").allInnerTexts(), ["b"]);
    assert.deepEqual(await tab.locator(".bubble").allInnerTexts(), [MARKUP]);
    await fixture.waitForText("Done", ".tool", tab);
    await fixture.waitForText(MARKUP, "nav", tab);
  }
});

test("Markdown preserves code blocks, list numbering and links", async (t) => {
  const fixture = await ConsoleFixture.open(t);
  await fixture.createConversation();
  const link = "http://127.0.0.1:1/Rust_(language)";
  const steps = "- note\n1. Run:\n   ```sh\n   one\n\n   two\n   ```\n\n2. Look";
  fixture.model.script.push([`${steps}\n\n\`\`\`three\`\`\`\n[Rust](${link}) (${link}), http://127.0.0.1:1/café.`]);
  await fixture.sendMessage("how?");
  await fixture.waitForReplies(1);
  const getTexts = (selector) => fixture.page.locator(`.reply ${selector}`).allTextContents();
  assert.deepEqual(await getTexts("pre"), ["one\n\ntwo"]);
  assert.deepEqual(await getTexts("ol > li > p"), ["Run:", "Look"]);
  assert.deepEqual(await getTexts("code"), ["three"]);
  const targets = await fixture.page.locator(".reply a").evaluateAll((links) => links.map((element) => element.title));
  assert.deepEqual(targets, [link, link, "http://127.0.0.1:1/café"]);
});

test("the draft survives a host restart, and a message whose response was lost runs once", async (t) => {
  const fixture = await ConsoleFixture.open(t);
  await fixture.createConversation();
  await fixture.killHost();
  await fixture.waitForText("Reconnecting", "body");
  await fixture.sendMessage("only once");
  await fixture.waitForText("the host cannot be reached");
  await fixture.startHost(new URL(fixture.url).port);

  await fixture.page.route("**/sessions/*/input", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await fixture.messageInput.press("Enter");
  await fixture.waitForReplies(1);
  assert.equal(await fixture.messageInput.inputValue(), "only once");
  await fixture.messageInput.press("Enter");
  await fixture.host.waitUntil("an empty message input", async () => !(await fixture.messageInput.inputValue()));
  assert.equal((await fixture.host.runJson("inbox", "list")).length, 1);
});

test("a run can be stopped and retried, and its conversation renamed, trashed, restored and deleted", async (t) => {
  const fixture = await ConsoleFixture.open(t);
  const { page } = fixture;
  const id = await fixture.createConversation();
  fixture.model.script.push(["Thinking", new Promise(() => {})]);
  await fixture.sendMessage("slow");
  await fixture.waitForText("Thinking");
  await fixture.clickButton("Stop");
  await fixture.waitForText("Interrupted");
  await fixture.clickButton("Retry");
  await fixture.waitForText("Done.");
  await fixture.waitForReplies(1);

  await fixture.clickButton("Rename");
  await page.getByRole("textbox", { name: "Title" }).fill(MARKUP);
  await page.keyboard.press("Enter");
  await fixture.waitForText(MARKUP, "h1");
  const moveToTrash = async () => {
    await fixture.clickButton("Move to the trash");
    await fixture.waitForText("No conversations yet", "nav");
    await fixture.navigateTo("Trash");
  };
  await moveToTrash();
  await fixture.clickButton("Restore");
  await fixture.waitForReplies(1);
  await moveToTrash();
  await fixture.clickButton("Delete");
  await fixture.clickButton("Delete", page.getByRole("dialog"));
  await fixture.waitForText("The trash is empty");
  assert.equal((await fixture.fetchApi(`/sessions/${id}`)).status, 404);
});

test("a failed item is displayed above later messages", async (t) => {
  const fixture = await ConsoleFixture.open(t);
  await fixture.createConversation();
  fixture.model.script.push({ status: 400, message: "refused" });
  await fixture.sendMessage("first");
  await fixture.waitForText("refused", ".item");
  // Row timestamps have a resolution of one second.
  const nextSecond = Date.now() + 1000;
  await fixture.host.waitUntil("the next second", () => Date.now() > nextSecond);
  await fixture.sendMessage("second");
  await fixture.waitForReplies(1);
  await fixture.waitForCount(".item + .message + .reply:last-child", 1);
});

test("a long conversation is paginated", async (t) => {
  const fixture = await ConsoleFixture.open(t);
  const destination = await fixture.createConversation();
  fixture.model.script.push([
    createToolCall("channel_send", { channel: "builtin.web", destination, text: "delivered early" }),
  ]);
  fixture.model.script.push(...Array(5).fill(Array(42).fill(createToolCall("channel_list", {}))));
  await fixture.sendMessage("the first words");
  await fixture.waitForReplies(1);
  await fixture.page.reload();
  await fixture.clickButton("Show earlier messages");
  await fixture.waitForCount(".tool", 211);
  await fixture.sendMessage("more");
  await fixture.waitForReplies(2);
  await fixture.waitForCount(".tool + .delivery", 1);
  assert.deepEqual(await fixture.page.locator(".bubble").allInnerTexts(), ["the first words", "more"]);
});

test("the demo requires its token, and works in a narrow viewport", async (t) => {
  const page = await (await createBrowserContext(t, { viewport: { width: 360, height: 700 } })).newPage();
  const host = await Host.create(t, "");
  host.start(["demo", "--serve", "--port", "0"]);
  let stdout = "";
  host.process.stdout.on("data", (text) => (stdout += text));
  const [, url, token] = await host.waitUntil("the console URL", () => /(http\S+)#token=(\S+)\n/.exec(stdout));

  const response = await page.goto(url);
  assert.match(response.headers()["content-security-policy"], /^default-src 'none'; script-src 'self';/);
  await page.getByLabel("Access token").fill("wrong");
  await page.keyboard.press("Enter");
  await page.getByText("refused that token").waitFor();
  await page.getByLabel("Access token").fill(token);
  await page.keyboard.press("Enter");
  const getFocusedLabel = () =>
    page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
  await page.getByRole("button", { name: "Menu" }).press("Enter");
  assert.equal(await getFocusedLabel(), "New conversation");
  await page.keyboard.press("Escape");
  assert.equal(await getFocusedLabel(), "Menu");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "Welcome" }).click();
  await page.getByRole("textbox").fill("a sound");
  await page.keyboard.press("Enter");
  await host.waitUntil(
    "one second of audio",
    async () => (await page.locator("audio").evaluate((element) => element.duration)) === 1,
  );
  assert.ok(await page.locator(".scroller").evaluate((element) => element.scrollWidth <= element.clientWidth));
});
