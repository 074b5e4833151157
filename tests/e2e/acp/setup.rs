//! Config errors, and `chanbox doctor`.

use super::*;
use crate::cli::edit_config;

#[tokio::test]
async fn invalid_config_is_reported_before_the_database_is_created() {
    for (from, to, expected) in [
        ("command = \"node\"", "", "needs `command`"),
        ("kind = \"acp\"", "kind = \"echo\"", "need kind = \"acp\""),
        ("kind = \"acp\"", "kind = \"acp\"\nmodel = \"m\"", "takes no model settings"),
        ("env.REQUESTS", "env.KEY = { env = \"ABSENT\" }\nenv.REQUESTS", "[agent] env.KEY: the environment variable"),
        ("env.REQUESTS", "env.KEY = { env = \"TELEGRAM_BOT_TOKEN\" }\nenv.REQUESTS", "env.KEY contains a channel's"),
    ] {
        let fixture = AcpFixture::new("", "", "").await;
        edit_config(&fixture.host, from, to);
        fixture.host.run(&["run"]).await.assert_failure(&[expected]);
        assert!(!fixture.host.path("chanbox.db").exists());
    }
}

#[tokio::test]
async fn input_stays_queued_while_the_agent_cannot_start() {
    for (command, expected) in [("./absent", "cannot run"), ("false", "exited (exit status: 1)")] {
        let fixture = AcpFixture::new("", "", "").await;
        edit_config(&fixture.host, "\"node\"", &format!("{command:?}"));
        let _process = fixture.host.spawn(&["run"]);
        fixture.push_message(FIRST_CHAT, "hello");
        fixture.host.wait_for_log(expected).await;
        fixture.host.wait_for_log("the input stays queued").await;
    }
}

#[tokio::test]
#[ignore = "needs the ACP SDK: make test-acp"]
async fn doctor_creates_a_session_and_checks_the_auth_method() {
    let fixture = AcpFixture::new("", "", "").await;
    let report = fixture.host.run(&["doctor"]).await.stdout;
    assert!(report.contains("test-agent 1 created a session, and cannot resume one"), "{report}");
    edit_config(&fixture.host, "command", "auth_method = \"absent\"\ncommand");
    let output = fixture.host.run(&["doctor"]).await;
    assert!(output.code == Some(1) && output.stdout.contains("`auth_method` must be one of"), "{output:?}");
}
