import assert from "node:assert/strict";
import { readFile, rm } from "node:fs/promises";
import { test } from "node:test";

import { createToolCall } from "./services.js";
import { MARKUP, PNG, ConsoleFixture } from "./fixture.js";

const PDF = Buffer.from("%PDF-1.7\n");
/** An MP4 container with no tracks. */
const MP4 = Buffer.from("\0\0\0\x10ftypisom\0\0\0\0");

function attachFile({ page }, name, mimeType, buffer) {
  return page.locator("input[type=file]").setInputFiles({ name, mimeType, buffer });
}

function dispatchFileTransfer({ messageInput }, eventType, name) {
  const dispatchTransfer = (element, [eventType, name, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name, { type: "image/png" }));
    const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
    element.dispatchEvent(new (eventType === "paste" ? ClipboardEvent : DragEvent)(eventType, options));
  };
  return messageInput.evaluate(dispatchTransfer, [eventType, name, [...PNG]]);
}

function waitForUploads(fixture, count) {
  return fixture.waitForCount(".composer .chip:not([aria-busy])", count);
}

function createDeliveryCall(destination, text, attachments) {
  return createToolCall("channel_send", { channel: "builtin.web", destination, text, attachments });
}

function waitForImage({ host, page }, name) {
  const image = page.getByRole("img", { name }).first();
  return host.waitUntil(`${name} to load`, () => image.evaluate((element) => element.naturalWidth > 0));
}

test("files are attached by button, paste and drop, and reach the model only when they are sent", async (t) => {
  const fixture = await ConsoleFixture.open(t);
  const id = await fixture.createConversation();
  await fixture.page.getByRole("button", { name: "Attach" }).waitFor();
  await attachFile(fixture, `${MARKUP}.pdf`, "application/pdf", PDF);
  await dispatchFileTransfer(fixture, "paste", "pasted.png");
  await dispatchFileTransfer(fixture, "drop", "dropped.png");
  await dispatchFileTransfer(fixture, "drop", "fourth.png");
  await fixture.waitForText("a message takes 3 files at most");
  await waitForUploads(fixture, 3);
  assert.equal(fixture.model.requests.length, 0);

  await fixture.clickButton("Send");
  await fixture.waitForReplies(1);
  const [, pdf, ...images] = fixture.model.requests[0].messages.at(-1).content;
  assert.ok(JSON.stringify(pdf).includes(PDF.toString("base64")));
  assert.deepEqual(
    images.map((part) => part.image_url.url),
    Array(2).fill(`data:image/png;base64,${PNG.toString("base64")}`),
  );
  await fixture.page.reload();
  await waitForImage(fixture, "dropped.png");
  await fixture.waitForText(`${MARKUP}.pdf`);
  const { uploads } = await (await fixture.fetchApi(`/sessions/${id}/history`)).json();
  for (const { id: upload, media_type } of uploads) {
    const { status } = await fixture.fetchApi(`/sessions/${id}/uploads/${upload}/preview`);
    assert.equal(status, media_type === "image/png" ? 200 : 404);
  }
});

test("an invalid file is rejected with a reason, and the draft is kept until the operator navigates away", async (t) => {
  const fixture = await ConsoleFixture.open(t, { config: `upload_types = ["image/png"]` });
  const id = await fixture.createConversation();
  await fixture.page.getByRole("button", { name: "Attach" }).waitFor();
  await fixture.messageInput.fill("my words");
  await attachFile(fixture, "good.png", "image/png", PNG);
  const large = Buffer.concat([PNG], 8 * 2 ** 20 + 1);
  for (const [type, bytes, reason, status] of [
    ["application/pdf", PDF, "this agent takes image/png", 415],
    ["image/png", PDF, "content is application/pdf, not image/png", 415],
    ["image/png", large, "larger than 8 MiB", 413],
  ]) {
    await attachFile(fixture, "bad", type, bytes);
    await fixture.waitForText(reason);
    const upload = { method: "POST", headers: { "content-type": type }, body: bytes };
    const response = await fixture.fetchApi(`/sessions/${id}/uploads?filename=bad`, upload);
    assert.deepEqual([response.status, (await response.json()).error.includes(reason)], [status, true]);
  }
  await attachFile(fixture, "largest.png", "image/png", large.subarray(0, -1));
  await waitForUploads(fixture, 2);
  assert.equal(await fixture.messageInput.inputValue(), "my words");

  for (const discard of [() => fixture.clickButton("Remove good.png"), () => fixture.navigateTo("Inbox")]) {
    const deleted = fixture.page.waitForResponse((response) => response.request().method() === "DELETE");
    await discard();
    assert.equal((await deleted).status(), 204);
  }
});

test("a delivery survives file deletion, restart and compaction, and returns 404 while trashed", async (t) => {
  const files = { [`${MARKUP}.png`]: PNG, "clip.mp4": MP4, "page.png": "<html> ", "art.svg": "<svg>" };
  const fixture = await ConsoleFixture.open(t, { files });
  const { page } = fixture;
  const urls = [];
  page.on("request", (request) => urls.push(request.url()));
  const id = await fixture.createConversation();
  const rejectedCalls = ["page.png", "art.svg"].map((name) => createDeliveryCall(id, "never", ["clip.mp4", name]));
  fixture.model.script.push([...rejectedCalls, createDeliveryCall(id, MARKUP, [`${MARKUP}.png`, "clip.mp4"])]);
  await fixture.sendMessage("deliver");
  await fixture.waitForReplies(1);
  assert.deepEqual(await page.locator(".tool .badge").allInnerTexts(), ["Failed", "Failed", "Done"]);
  await fixture.waitForCount(".tool + .delivery", 1);

  await rm(fixture.resolvePath("files", "clip.mp4"));
  await fixture.killHost();
  await fixture.startHost(new URL(fixture.url).port);
  await page.reload();
  await fixture.clickButton("Compact the context");
  await fixture.waitForText("Deliveries from earlier context");
  await fixture.waitForCount(".divider + .delivery", 1);
  await fixture.waitForCount(".delivery", 1);
  await waitForImage(fixture, MARKUP);
  await page.getByTitle("View at full size").click();
  const viewerImage = page.getByRole("dialog").getByRole("img");
  const isScaledDown = () =>
    viewerImage.evaluate((element) => element.decode().then(() => element.width < element.naturalWidth));
  await page.setViewportSize({ width: 360, height: 700 });
  assert.equal(await isScaledDown(), true);
  await fixture.clickButton("Actual size");
  assert.equal(await isScaledDown(), false);
  await page.keyboard.press("Escape");
  await fixture.waitForText("This browser cannot show the file");
  const [download] = await Promise.all([page.waitForEvent("download"), fixture.clickButton("Download clip.mp4")]);
  assert.deepEqual(await readFile(await download.path()), MP4);

  assert.ok(!urls.some((url) => url.includes(fixture.token)));
  const asset = urls.find((url) => url.includes("/assets/"));
  const getStatus = async () => (await fixture.fetchApi(asset.split("/api")[1])).status;
  assert.deepEqual([(await fetch(asset)).status, await getStatus()], [401, 200]);
  await fixture.clickButton("Move to the trash");
  await fixture.waitForText("Moved to the trash", "body");
  assert.equal(await getStatus(), 404);
  await fixture.clickButton("Undo");
  await waitForImage(fixture, MARKUP);
});

test("media stays loaded only near the viewport or while playing, and never autoplays", async (t) => {
  const samples = 8000 * 600;
  const wav = Buffer.alloc(44 + samples, 128);
  wav.write("RIFF....WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x40\x1f\0\0\x01\0\x08\0data", "latin1");
  wav.writeUInt32LE(36 + samples, 4);
  wav.writeUInt32LE(samples, 40);
  const fixture = await ConsoleFixture.open(t, { files: { "first.png": PNG, "other.png": PNG, "long.wav": wav } });
  const { page } = fixture;
  const id = await fixture.createConversation();
  await page.evaluate(() => {
    const { createObjectURL, revokeObjectURL } = URL;
    const objectUrls = (window.objectUrls = new Set());
    URL.createObjectURL = (blob) => [...objectUrls.add(createObjectURL(blob))].at(-1);
    URL.revokeObjectURL = (url) => objectUrls.delete(url) && revokeObjectURL(url);
  });
  fixture.model.script.push([createDeliveryCall(id, "", ["first.png", "long.wav"])]);
  await fixture.sendMessage("one");
  await waitForImage(fixture, "first.png");
  assert.ok(await page.locator("audio").evaluate((audio) => audio.paused && audio.controls));
  await page.locator("audio").evaluate((audio) => audio.play());

  // The texts differ, because a third identical send ends the run.
  fixture.model.script.push(Array.from({ length: 8 }, (_, index) => createDeliveryCall(id, `${index}`, ["other.png"])));
  await fixture.sendMessage("many");
  await fixture.waitForReplies(2);
  await fixture.waitForCount("img[alt='first.png']", 0);
  await page.locator("audio").evaluate((audio) => audio.pause());
  await fixture.waitForCount("audio", 0);
  await page.locator(".delivery").first().scrollIntoViewIfNeeded();
  await waitForImage(fixture, "first.png");
  await fixture.navigateTo("Inbox");
  await fixture.host.waitUntil("every URL revoked", () => page.evaluate(() => window.objectUrls.size === 0));
});
