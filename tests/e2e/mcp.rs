//! `chanbox mcp`, driven over standard input and output, and `[agent.mcp.NAME]`.

mod agent;
mod claims;
mod inbox;

use std::process::{ExitStatus, Stdio};

use chanbox_tests::{host::Host, wait::with_timeout};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout},
};

/// A raw JSON-RPC client, so that a test can cancel or disconnect at any point.
struct McpClient {
    process: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    last_id: i64,
    /// The result of `initialize`.
    server_info: Value,
}

impl McpClient {
    async fn start(host: &Host, options: &[&str]) -> Self {
        let mut command = host.build_command(&[&["mcp"], options].concat());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(std::fs::File::create(host.path("log")).unwrap());
        let mut process = command.spawn().unwrap();
        let input = process.stdin.take().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut client = Self { process, input, output, last_id: 0, server_info: Value::Null };
        let client_info = json!({"name": "test", "version": "1"});
        let initialize_params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client_info});
        client.send_request("initialize", initialize_params).await;
        client.server_info = client.read_response().await["result"].take();
        client.write_message(json!({"method": "notifications/initialized"})).await;
        client
    }

    async fn write_message(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.input.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    async fn send_request(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        self.write_message(json!({"id": self.last_id, "method": method, "params": params})).await;
    }

    /// Reads the response to the latest request.
    async fn read_response(&mut self) -> Value {
        let id = self.last_id;
        self.read_message(|message| message["id"] == id).await
    }

    async fn read_channel_event(&mut self) -> Value {
        self.read_message(|message| message["method"] == "notifications/claude/channel").await["params"].take()
    }

    async fn read_message(&mut self, is_expected: impl Fn(&Value) -> bool) -> Value {
        loop {
            let line = with_timeout("a JSON-RPC message", self.output.next_line())
                .await
                .unwrap()
                .expect("the server closed its output");
            let message: Value = serde_json::from_str(&line).unwrap();
            if is_expected(&message) {
                return message;
            }
        }
    }

    async fn start_call(&mut self, tool: &str, arguments: Value) {
        self.send_request("tools/call", json!({"name": tool, "arguments": arguments})).await;
    }

    /// Calls `tool`. Returns the JSON in the result's first content block, and the whole result.
    async fn call_tool(&mut self, tool: &str, arguments: Value) -> (Value, Value) {
        self.start_call(tool, arguments).await;
        let result = self.read_response().await["result"].take();
        (serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap(), result)
    }

    async fn claim_next_item(&mut self) -> (Value, Value) {
        self.call_tool("inbox_next", json!({"wait_seconds": 100})).await
    }

    async fn cancel_request(&mut self) {
        self.write_message(json!({"method": "notifications/cancelled", "params": {"requestId": self.last_id}})).await;
    }

    async fn disconnect(mut self) -> ExitStatus {
        drop(self.input);
        with_timeout("the server to exit", self.process.wait()).await.unwrap()
    }
}
