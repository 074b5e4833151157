// The GitHub connector against emulate's GitHub and Octokit's recorded payloads.

import assert from "node:assert/strict";
import { createHmac, randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { startEmulator, Host, PACKAGES, startScriptedModel } from "./host.js";

const BOT_TOKEN = randomUUID();
const USER_TOKEN = randomUUID();
const SECRET = randomUUID();
const REPO = "/repos/test-bot/site";
const SEED = {
  tokens: { [BOT_TOKEN]: { login: "test-bot" }, [USER_TOKEN]: { login: "sender-1" } },
  github: {
    users: [{ login: "test-bot" }, { login: "sender-1" }],
    repos: [{ owner: "test-bot", name: "site", auto_init: true }],
  },
};

async function startHost(test, agent, settings = "") {
  const origin = await startEmulator(test, "github", SEED);
  const callApi = async (token, method, path, body) => {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    const response = await fetch(origin + path, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${path}: ${text}`);
    return text && JSON.parse(text);
  };
  const host = await Host.create(
    test,
    `webhook_address = "127.0.0.1:0"
     agent = { ${agent} }
     [channels.github]
     connector = "github"
     allow_from = ["*"]
     origins = { "https://api.github.com" = "${origin}" }
     config = { token = "${BOT_TOKEN}", webhook_secret = "${SECRET}"${settings} }`,
  );
  host.start();
  const [prefix] = await host.waitUntil("the address", () => host.log.match(/http:\S+\/webhooks\//));
  const url = `${prefix}github`;
  await callApi(BOT_TOKEN, "PUT", `${REPO}/collaborators/sender-1`, { permission: "push" });
  await callApi(BOT_TOKEN, "POST", `${REPO}/hooks`, {
    events: ["*"],
    config: { url, secret: SECRET, content_type: "json" },
  });
  return { host, url, callAsUser: (...request) => callApi(USER_TOKEN, ...request) };
}

test("mentions in issues, comments, pull requests and reviews are answered by the bot, and nothing else is", async (t) => {
  const { host, callAsUser } = await startHost(t, 'kind = "echo"');
  const waitForReplies = async (number, count) => {
    const listBotComments = async () =>
      (await callAsUser("GET", `${REPO}/issues/${number}/comments`)).filter((item) => item.user.login === "test-bot");
    await host.waitUntil(`${count} replies`, async () => (await listBotComments()).length >= count);
    return (await listBotComments()).map((item) => item.body.replaceAll("\u200b", "")).sort();
  };
  const issue = await callAsUser("POST", `${REPO}/issues`, { title: "Title", body: "@test-bot first" });
  await callAsUser("POST", `${REPO}/issues/${issue.number}/comments`, { body: "not for the bot" });
  await callAsUser("POST", `${REPO}/issues/${issue.number}/comments`, { body: "@test-bot second é" });
  assert.deepEqual(await waitForReplies(issue.number, 2), ["@test-bot second é", "Title\n\n@test-bot first"]);

  const pull = await callAsUser("POST", `${REPO}/pulls`, {
    title: "Change",
    body: "@test-bot third",
    head: "topic",
    base: "main",
  });
  await callAsUser("POST", `${REPO}/pulls/${pull.number}/reviews`, { event: "APPROVE", body: "@test-bot fourth" });
  assert.deepEqual(await waitForReplies(pull.number, 2), [
    "Change\n\n@test-bot third",
    "\\[review: approved\\]\n\n@test-bot fourth",
  ]);
  assert.equal((await host.runJson("inbox", "list")).length, 4);
});

test("mentions during a downtime are answered once after the restart", async (t) => {
  const { host, callAsUser } = await startHost(t, 'kind = "echo"');
  const waitForDoneItems = (count) =>
    host.waitUntil(
      `${count} items`,
      async () => (await host.runJson("inbox", "list", "--state", "done")).length >= count,
    );
  const issue = await callAsUser("POST", `${REPO}/issues`, { title: "Title", body: "@test-bot before" });
  await waitForDoneItems(1);
  await host.waitUntil("the repository in the cursor", async () =>
    (await readFile(`${host.options.cwd}/chanbox.db-wal`, "latin1")).includes('"repositories":["test-bot/site"]'),
  );
  host.process.kill();
  await once(host.process, "exit");

  const comment = await callAsUser("POST", `${REPO}/issues/${issue.number}/comments`, { body: "@test-bot missed" });
  // Unlike GitHub, emulate omits pull requests from the issue list, so their recovery is tested against the fake.
  const newIssue = await callAsUser("POST", `${REPO}/issues`, { title: "Missed", body: "@test-bot" });
  host.start();
  await waitForDoneItems(3);
  assert.deepEqual((await host.runJson("inbox", "list")).map(({ message }) => message.id).sort(), [
    `issue-${issue.id}`,
    `issue-${newIssue.id}`,
    `issuecomment-${comment.id}`,
  ]);
});

test("the agent edits its comment, labels and closes", async (t) => {
  const calls = [];
  const { host, callAsUser } = await startHost(t, await startScriptedModel(t, calls));
  const issue = await callAsUser("POST", `${REPO}/issues`, { title: "Title" });
  const path = `${REPO}/issues/${issue.number}`;
  const destination = `test-bot/site#${issue.number}`;
  const [message_id] = (await host.runJson("send", "github", destination, "draft")).message_ids;
  const actions = {
    edit_message: { message_id, text: "**final**", format: "markdown" },
    add_labels: { labels: ["kind/bug", "needs triage"] },
    remove_label: { label: "needs triage" },
    close: { reason: "not_planned" },
  };
  for (const [action, extraArguments] of Object.entries(actions)) {
    const callApi = { channel: "github", action, arguments: { destination, ...extraArguments } };
    calls.push({ name: "channel_action", arguments: JSON.stringify(callApi) });
  }
  await callAsUser("POST", `${path}/comments`, { body: "@test-bot go" });
  await host.waitUntil("the run", async () => (await host.runJson("inbox", "list", "--state", "done")).length);

  const { state, state_reason, labels } = await callAsUser("GET", path);
  assert.deepEqual([state, state_reason, labels.map((item) => item.name)], ["closed", "not_planned", ["kind/bug"]]);
  assert.deepEqual((await callAsUser("GET", `${path}/comments`)).map((item) => item.body).sort(), [
    "**final**",
    "@test-bot go",
  ]);
});

test("every recorded payload is accepted, none is quarantined, and each kind of post becomes a message", async (t) => {
  const { host, url } = await startHost(t, await startScriptedModel(t, []), ", mentions_only = false");
  const events = JSON.parse(await readFile(new URL("@octokit/webhooks-examples/api.github.com/index.json", PACKAGES)));
  const examples = events.flatMap(({ name, examples }) => examples.map((payload) => ({ name, payload })));
  assert.ok(examples.length > 300);
  const deliverAll = async (encode) => {
    for (const { name, payload } of examples) {
      const body = encode(JSON.stringify(payload));
      const headers = { "x-hub-signature-256": `sha256=${createHmac("sha256", SECRET).update(body).digest("hex")}` };
      assert.equal((await fetch(url, { method: "POST", headers, body })).status, 204, `${name} ${payload.action}`);
    }
    return host.runJson("inbox", "list", "--limit", "1000");
  };
  const items = await deliverAll((text) => text);
  assert.deepEqual(
    items.filter((item) => item.state === "quarantined"),
    [],
  );

  const messages = new Map(items.map(({ message }) => [message.id, message]));
  for (const [event, action, key, prefix] of [
    ["issues", "opened", "issue", "issue-"],
    ["issue_comment", "created", "comment", "issuecomment-"],
    ["pull_request", "opened", "pull_request", "pull_request-"],
    ["pull_request_review_comment", "created", "comment", "discussion_r"],
  ]) {
    const { payload } = examples.find((item) => item.name === event && item.payload.action === action);
    const message = messages.get(prefix + payload[key].id);
    assert.equal(
      message.conversation_id,
      `${payload.repository.full_name}#${(payload.issue ?? payload.pull_request).number}`,
    );
    assert.equal(message.sender_id, String(payload.sender.id));
    assert.ok(message.text.endsWith(payload[key].body), message.text);
  }
  const itemsAfterRedelivery = await deliverAll((payload) => new URLSearchParams({ payload }).toString());
  assert.equal(itemsAfterRedelivery.length, items.length, "the same events, sent as forms, are duplicates");
});
