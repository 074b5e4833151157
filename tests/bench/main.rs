//! Benchmarks of the library. `docs/performance.md` explains each figure. Arguments select sections by name.
//!
//! The service and each section run in separate processes, so that their memory is measured separately.

mod calls;
mod containment;
mod idle;
mod measure;
mod sanitize;
mod service;
mod templates;
mod webhooks;

use std::{env, process::Command};

use chanbox::{
    Secret,
    sandbox::{Connector, Grant, Sandbox, SandboxOptions, SandboxedChannel},
};

const SECTIONS: [&str; 4] = ["calls", "containment", "idle", "webhooks"];

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve"] => service::serve().await,
        ["sanitize"] => sanitize::run(),
        ["templates", files @ ..] => {
            let service = service::ServiceProcess::start();
            let sandbox = Sandbox::new(SandboxOptions { cache_dir: None, ..SandboxOptions::default() });
            let bench = Bench { sandbox, origin: service.origin.clone() };
            let files = files.iter().map(Into::into);
            tokio::spawn(templates::run(bench, files.collect())).await.unwrap();
        }
        ["run", section, origin] => {
            let bench = Bench { sandbox: Sandbox::default(), origin: origin.to_string() };
            // Spawned, because the thread that started the runtime is not one of its workers.
            let run = match *section {
                "calls" => tokio::spawn(calls::run(bench)),
                "containment" => tokio::spawn(containment::run(bench)),
                "idle" => tokio::spawn(idle::run(bench)),
                _ => tokio::spawn(webhooks::run(bench)),
            };
            run.await.unwrap();
        }
        selected => {
            let service = service::ServiceProcess::start();
            for section in SECTIONS.iter().filter(|section| selected.is_empty() || selected.contains(section)) {
                let status = Command::new(env::current_exe().unwrap()).args(["run", section, &service.origin]).status();
                assert!(status.unwrap().success(), "{section} failed");
            }
        }
    }
}

struct Bench {
    sandbox: Sandbox,
    origin: String,
}

impl Bench {
    /// Creates a channel with the default limits and every origin overridden to loopback.
    async fn create_channel(&self, name: &str, connector: &Connector) -> SandboxedChannel {
        let mut grant = Grant::default();
        grant.secrets.insert("token".into(), Secret::new(format!("1:{}-{name}", "bench".repeat(7))));
        grant.origins =
            connector.manifest().origins().into_iter().map(|origin| (origin.into(), self.origin.clone())).collect();
        self.sandbox.channel(name.parse().unwrap(), connector, grant).await.unwrap()
    }
}

fn load_guest(name: &str) -> Connector {
    Connector::from_bytes(chanbox_tests::guests::read_wasm(name)).unwrap()
}

fn load_telegram_connector() -> Connector {
    Connector::from_bytes(chanbox::bundled::get_component("telegram").unwrap()).unwrap()
}
