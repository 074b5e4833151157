// A worker for tests/python/test_workers.py: `node worker.js http|mcp URL`. It replies with its process id and the input.

const [protocol, url] = process.argv.slice(2);
const { WORKER_TOKEN, LEASE_SECONDS } = process.env;

const buildReply = ({ channel, message }) => ({
  channel,
  destination: message.conversation_id,
  text: `${process.pid} ${message.text}`,
});

async function runHttpWorker() {
  const post = async (path, token, body) => {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    const response = await fetch(`${url}/api${path}`, { method: "POST", headers, body: JSON.stringify(body) });
    if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
    return response.json();
  };
  while (true) {
    const { claim } = await post("/claims", WORKER_TOKEN, { lease_seconds: Number(LEASE_SECONDS) });
    if (!claim) continue;
    await post("/claim/tools/channel_send", claim.token, buildReply(claim));
    await post("/claim/finish", claim.token, {});
  }
}

/** Uses the default claim of a protocol session, with the official client's default settings. */
async function runMcpWorker() {
  const { Client, StreamableHTTPClientTransport } =
    await import("../../target/interop/node_modules/@modelcontextprotocol/client/dist/index.mjs");
  const client = new Client({ name: "worker", version: "1" });
  const requestInit = { headers: { authorization: `Bearer ${WORKER_TOKEN}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(`${url}/mcp`), { requestInit }));
  const callTool = async (name, input) => {
    const { isError, structuredContent } = await client.callTool({ name, arguments: input });
    if (isError) throw new Error(`${name}: ${structuredContent.error}`);
    return structuredContent;
  };
  while (true) {
    const input = await callTool("inbox_next", {});
    if (input.item === null) continue;
    await callTool("channel_send", buildReply(input));
    await callTool("inbox_finish", { item: input.item });
  }
}

await { http: runHttpWorker, mcp: runMcpWorker }[protocol]();
