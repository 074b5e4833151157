// A bot for an example chat service. The host adds the token to each request, as connector.toml specifies.

import { defineConnector, deliver, http, inbox } from "#chanbox";

const API = "https://chat.example.com";
const encode = encodeURIComponent;

export default defineConnector({
  async open() {
    const bot = await http.ok(await fetch(`${API}/me`)).json();
    return { accountId: bot.id };
  },

  async listen(cursor) {
    for (;;) {
      const page = await http.ok(await fetch(`${API}/messages?after=${encode(cursor ?? "0")}`)).json();
      cursor = page.next;
      inbox.receive(page.messages.map(parseItem), cursor);
    }
  },

  send: (message) => deliver(message.parts, (text) => postText(message.destination, text)),

  async action(_name, { room, id }) {
    http.ok(await fetch(`${API}/rooms/${encode(room)}/messages/${encode(id)}`, { method: "DELETE" }));
    return { deleted: id };
  },

  async onEvent(event) {
    if (event.phase === "waiting-for-approval") {
      await postText(event.conversationId, `Approval needed: ${event.toolName}`);
    }
  },
});

/**
 * An unparsable item becomes a reject, which the host quarantines, so that it does not block later items.
 * @param {{ id: string, room: string, sender: string, text: string }} item
 */
function parseItem(item) {
  try {
    return inbox.message({ id: item.id, conversationId: item.room, senderId: item.sender, text: item.text });
  } catch (error) {
    return inbox.reject(String(error), JSON.stringify(item));
  }
}

/** @type {(room: string, text: string) => Promise<string>} */
async function postText(room, text) {
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify({ text }) };
  const receipt = await http.ok(await fetch(`${API}/rooms/${encode(room)}/messages`, request)).json();
  return receipt.id;
}
