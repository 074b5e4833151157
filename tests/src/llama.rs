//! A real llama.cpp server with SmolLM2-135M-Instruct, which `make test-real-model` installs.

use std::path::Path;

use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::process::Command;

use crate::{daemon::Daemon, wait::wait_until};

/// The name under which the server offers the model.
pub const MODEL_NAME: &str = "SmolLM2-135M-Instruct";

const SERVER_PATH: &str = "../target/llama/bin/llama-server";
const MODEL_PATH: &str = "../target/models/smollm2-135m.gguf";

/// A running `llama-server`. Dropping it kills the process.
pub struct LlamaServer {
    /// The agent's `base_url`, for all three APIs.
    pub base_url: String,
    _daemon: Daemon,
}

impl LlamaServer {
    /// Starts the server on loopback, and waits until it has loaded the model.
    pub async fn start() -> Self {
        let package_directory = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut command = Command::new("/bin/sh");
        command.env_clear().args(["-c", r#"read -r port < config; exec "$@" --port "$port""#, "sh"]);
        command.arg(package_directory.join(SERVER_PATH)).arg("--model").arg(package_directory.join(MODEL_PATH));
        command.args(["--host", "127.0.0.1", "--offline", "--no-ui", "--jinja", "--alias", MODEL_NAME]);
        // One slot keeps the cached system prompt. One thread avoids spin-waiting on a loaded machine.
        command.args(["--parallel", "1", "--threads", "1"]);
        // Greedy sampling is repeatable, and the token limit bounds a model that repeats itself.
        command.args(["--temp", "0", "--n-predict", "128"]);
        let daemon = Daemon::start(&mut command, |port| format!("{port}\n")).await;

        let client = Client::builder(TokioExecutor::new()).build_http::<String>();
        let health_url = format!("http://{}/health", daemon.address);
        let is_loaded = async || client.get(health_url.parse().unwrap()).await.unwrap().status().is_success();
        wait_until("llama-server to load the model", is_loaded).await;
        Self { base_url: format!("http://{}/v1", daemon.address), _daemon: daemon }
    }
}
