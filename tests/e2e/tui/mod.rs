//! `chanbox tui` in tmux. `make test-tui` runs the tests that need it.

mod approvals;
mod conversation;
mod deliveries;
mod terminal;

use chanbox::{Config, Input, Journal, LocalChannel, sandbox::Sandbox};
use chanbox_tests::{
    host::Host,
    model::{FakeModel, Request, Step},
    tmux::Tmux,
    wait::wait_until,
};

use crate::cli::create_host;

/// Starts a model that responds with `re: TEXT` as assistant text.
async fn start_model() -> FakeModel {
    let respond = |request: &Request| {
        Step::Text(
            request.input().map_or("done".into(), |input| format!("re: {}", input.rsplit("\n\n").next().unwrap())),
        )
    };
    FakeModel::start_with_fallback(respond).await
}

fn build_agent_config(base_url: &str) -> String {
    format!("workspace = \"files\"\n[agent]\nbase_url = \"{base_url}\"\nmodel = \"test\"\n")
}

fn create_tui_host(config: &str) -> Host {
    let host = create_host();
    host.write_file("chanbox.toml", config).write_file("files/notes.txt", "the file's own words");
    host
}

async fn open_tui(host: &Host) -> Tmux {
    let tui = Tmux::start(host.build_command(&["tui"]).as_std(), 100, 40);
    tui.wait_for_texts(&["chanbox", "Ready"]).await;
    tui
}

async fn quit_tui(tui: Tmux) -> String {
    tui.type_line("/quit");
    tui.wait_for_clean_exit(0).await
}

/// Populates the database with one session, as another interface would. `build_inputs` receives the session id.
async fn seed_session(
    host: &Host,
    create_local_channel: fn(Journal) -> LocalChannel,
    build_inputs: impl FnOnce(&str) -> Vec<String>,
) {
    let config = Config::load(host.path("chanbox.toml")).unwrap();
    let mut routing = chanbox::Routing::default();
    routing.local = Box::new(create_local_channel);
    let router = config.listener(&Sandbox::default()).await.unwrap().start_routed(routing).await.unwrap();
    let session = router.create_session("").await.unwrap().id;
    for text in build_inputs(&session) {
        router.submit_input(&session, Input::text(text)).await.unwrap();
    }
    let stop_when_idle = async {
        let is_busy =
            async || router.get_session(&session).await.is_ok_and(|session| session.running || session.queued > 0);
        wait_until("the session to be idle", async || !is_busy().await).await;
        router.listener().stop();
    };
    tokio::join!(router.listener().run(config.agent().unwrap()), stop_when_idle).0.unwrap();
}

#[tokio::test]
async fn missing_terminal_is_reported_without_creating_database() {
    let host = create_tui_host(crate::cli::ECHO_AGENT_CONFIG);
    host.run(&["tui"]).await.assert_failure(&["needs a terminal", "chanbox serve"]);
    assert!(!host.path("chanbox.db").exists());
}
