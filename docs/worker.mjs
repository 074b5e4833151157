// A chanbox worker: CHANBOX_WORKER_TOKEN=$(cat chanbox.db.worker-token) node worker.mjs
const { CHANBOX_URL = "http://127.0.0.1:8765", CHANBOX_WORKER_TOKEN } = process.env;

async function post(path, token, body = {}) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(`${CHANBOX_URL}/api${path}`, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`${path}: ${response.status} ${await response.text()}`);
  return response.status === 204 ? null : response.json();
}

// Replace this with your agent. Keep one history for each `claim.session_id`.
async function generateReply(claim) {
  return claim.message.text.toUpperCase();
}

while (true) {
  const { claim } = await post("/claims", CHANBOX_WORKER_TOKEN);
  if (!claim) continue;
  const renewLease = () => post("/claim/renew", claim.token).catch(console.error);
  using _renewal = setInterval(renewLease, (claim.lease_seconds * 1000) / 3);
  const result = await generateReply(claim).then(
    (text) => ({ text }),
    (error) => ({ error: String(error) }),
  );
  await post("/claim/finish", claim.token, result).catch(console.error);
}
