//! `chanbox-conformance`, called as a connector author would call it from a test.

use chanbox_conformance::{CheckError, Report, Scenario, StepStatus, check_connector};
use chanbox_tests::bundled::build_sandbox_options;

const SEND_SCENARIO: &str = r#"
config.url = "https://receiver.test/replies"

[[step]]
name = "a reply"
send = { destination = "room", text = "hello" }
service = [{ request = "POST /replies", with.data.text = "hello", status = 204 }]
"#;

const NOTICE_STEP: &str = r#"
[[step]]
notice = { phase = "failed", conversation_id = "room" }
service = [{ request = "POST /replies", status = 204 }]
"#;

async fn check_webhook_connector(scenario: &str) -> Result<Report, CheckError> {
    check_connector(chanbox::connector("webhook").unwrap(), scenario.parse().unwrap(), build_sandbox_options()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_passing_report_has_the_status_and_usage_of_each_step() {
    let report = check_webhook_connector(&format!("{SEND_SCENARIO}{NOTICE_STEP}")).await.unwrap();
    assert!(report.has_passed(), "{report}");
    let steps: Vec<_> = report.steps().collect();
    let names: Vec<_> = steps.iter().map(|step| step.name.as_str()).collect();
    assert_eq!(names, ["open", "send: a reply", "notice", "webhook", "close"]);
    assert!(steps.iter().all(|step| step.status == StepStatus::Passed), "{report:?}");

    let send = &steps[1];
    // The timeout trial is discarded if the machine is too slow for the call to reach its request.
    assert!(matches!(send.fault_count, 6 | 7) && send.passed_fault_count == send.fault_count, "{send:?}");
    assert!((1..send.fuel.limit).contains(&send.fuel.used), "{send:?}");
    assert!((1..send.memory.limit).contains(&send.memory.used), "{send:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_report_names_the_step_and_the_mismatch() {
    let scenario = SEND_SCENARIO.replace(r#"data.text = "hello""#, r#"data.text = "bye""#);
    let report = check_webhook_connector(&scenario).await.unwrap();
    assert!(!report.has_passed());
    let failed: Vec<_> =
        report.steps().filter(|step| step.status == StepStatus::Failed).map(|step| step.name).collect();
    assert_eq!(failed, ["send: a reply"]);
    let text = report.to_string();
    for expected in ["FAIL send: a reply\n", r#"`data.text` is "hello", not "bye""#, "> POST /replies", "Failed 1 of"] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
}

#[tokio::test]
async fn an_invalid_scenario_is_an_error_and_not_a_report() {
    let error = "[[step]]\nlisten = {}\nretries = 1".parse::<Scenario>().err().unwrap().to_string();
    assert!(error.contains("line 3") && error.contains("`retries`"), "{error}");

    let result = check_webhook_connector(&format!("{SEND_SCENARIO}[[step]]\nlisten = {{}}")).await;
    assert!(matches!(result, Err(CheckError::InvalidStep { number: 2, .. })), "{result:?}");
    let result = check_webhook_connector("config.no_such_field = 1").await;
    assert!(matches!(result, Err(CheckError::InvalidGrant(_))), "{result:?}");
}
