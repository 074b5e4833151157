import { Socket, defineConnector, files, getDraft, host, http, inbox, scratch } from "#chanbox";

const decode = (bytes) => new TextDecoder().decode(bytes);
const formatDraftUrl = (draft) =>
  ["https://chat.example.com/rooms", draft.destination, getDraft(draft).messageId].filter(Boolean).join("/");

export default defineConnector({
  open: () => ({ accountId: "probe", state: "ready", pairingUrl: "https://chat.example.com/pair/{code}" }),

  action(name) {
    if (name === "random") return { value: String(Math.random()) };
    if (name === "fail") throw new RangeError("boom");
    const previousValue = scratch.get("seen") ?? "";
    scratch.set("seen", "before");
    host.setCondition("probe", "recalled");
    return { greeting: host.config().greeting, state: host.connection().state, seen: previousValue };
  },

  listen() {
    const socket = new Socket("wss://chat.example.com/socket");
    socket.send({ op: "hello" });
    const fields = { id: "1", conversationId: "lobby", senderId: "sender-1", text: socket.receive(60_000).val };
    // A service's JSON can contain nulls and omit fields.
    const nullableFields = { senderName: null, attachments: [{ reference: "7", filename: null, size: 8 }] };
    const metadata = { quote: { text: "earlier", author: "B" }, forwarded_from: "", is_addressed: true };
    inbox.receive([inbox.message({ ...fields, ...nullableFields, sentAt: new Date(5000), metadata })]);
    socket.close();
  },

  async send({ files: [file] }) {
    const form = new Map(Object.entries({ start: decode(files.read(file, 0, 2)), file }));
    return [(await http.upload("https://chat.example.com/files", form).json()).id];
  },

  fetchAttachment: ({ reference }) => http.download(`https://chat.example.com/files/${reference}`).file,

  webhook: ({ body }) => [
    inbox.decision({ approvalId: decode(body), conversationId: "lobby", senderId: "sender-1", allow: true }),
  ],

  async updateDraft(draft) {
    const body = JSON.stringify({ text: draft.parts[0], number: getDraft(draft).number });
    await fetch(formatDraftUrl(draft), { method: "POST", headers: { "content-type": "application/json" }, body });
  },

  async deleteDraft(draft) {
    await fetch(formatDraftUrl(draft), { method: "DELETE" });
  },
});
