// A real `chanbox serve` with its console in Chromium. Any script error or CSP violation fails the test.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { after } from "node:test";

import { Host, PACKAGES } from "../host.js";
import { startFakeModel } from "./services.js";

export const MARKUP = "<img src=x onerror=alert(1)><b class=injected>";
export const PNG = await readFile(new URL("../../../host/cli/src/commands/demo/sandbox.png", import.meta.url));

const { chromium } = await import(new URL("playwright-core/index.mjs", PACKAGES));
const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
after(() => browser.close());

/** Creates a browser context that is closed when `test` ends. */
export async function createBrowserContext(test, options) {
  const context = await browser.newContext(options);
  const errors = [];
  context.setDefaultTimeout(60_000);
  context.on("weberror", (error) => errors.push(error.error().stack));
  context.on("dialog", (dialog) => errors.push(`a dialog: ${dialog.message()}`));
  context.on("console", (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && errors.push(line.text()));
  test.after(async () => {
    for (const page of context.pages()) assert.equal(await page.locator(".injected").count(), 0);
    await context.close();
    assert.deepEqual(errors, []);
  });
  return context;
}

export class ConsoleFixture {
  /** `config` is appended after the keys of `[agent]`. `files` are written to the workspace. */
  static async open(test, { config = "", files = {}, viewport } = {}) {
    const fixture = new ConsoleFixture();
    fixture.context = await createBrowserContext(test, { viewport });
    fixture.model = await startFakeModel(test);
    const agent = `[agent]\nbase_url = "${fixture.model.origin}/v1"\nmodel = "test"`;
    fixture.host = await Host.create(test, `workspace = "files"\n${agent}\n${config}`);
    await mkdir(fixture.resolvePath("files"));
    for (const [name, bytes] of Object.entries(files)) await writeFile(fixture.resolvePath("files", name), bytes);
    await fixture.startHost(0);
    fixture.token = (await readFile(fixture.resolvePath("chanbox.db.token"), "utf8")).trim();
    fixture.page = await fixture.context.newPage();
    await fixture.page.goto(`${fixture.url}#token=${fixture.token}`);
    return fixture;
  }

  async startHost(port) {
    this.host.log = "";
    this.host.start(["serve", "--port", String(port)]);
    this.url = await this.host.waitUntil("the listen address", () => /console is at (\S+)/.exec(this.host.log)?.[1]);
  }

  async killHost() {
    this.host.process.kill("SIGKILL");
    await once(this.host.process, "exit");
  }

  resolvePath(...parts) {
    return join(this.host.options.cwd, ...parts);
  }

  fetchApi(path, { method, headers, body } = {}) {
    return fetch(`${this.url}api${path}`, {
      method,
      body,
      headers: { authorization: `Bearer ${this.token}`, ...headers },
    });
  }

  /** Starts a conversation, and returns its id. */
  async createConversation() {
    const previousUrl = this.page.url();
    await this.clickButton("New conversation");
    await this.page.waitForURL((url) => url.href !== previousUrl);
    await this.waitForText("What should the agent do?");
    return this.page.url().split("/").at(-1);
  }

  get messageInput() {
    return this.page.getByRole("textbox", { name: "Message" });
  }

  async sendMessage(text) {
    await this.messageInput.fill(text);
    await this.messageInput.press("Enter");
  }

  clickButton(name, container = this.page) {
    return container.getByRole("button", { name, exact: true }).click();
  }

  navigateTo(name) {
    return this.page.locator("nav").getByRole("link", { name }).first().click();
  }

  waitForText(text, selector = "main", page = this.page) {
    return page.locator(selector).getByText(text).first().waitFor();
  }

  /** Waits until `selector` matches `count` elements. */
  waitForCount(selector, count, page = this.page) {
    return this.host.waitUntil(`${count} of ${selector}`, async () => (await page.locator(selector).count()) === count);
  }

  /** Waits until the conversation has `replyCount` replies and no active run. */
  async waitForReplies(replyCount) {
    await this.waitForCount(".reply", replyCount);
    await this.page.getByRole("button", { name: "Stop" }).waitFor({ state: "hidden" });
  }
}
