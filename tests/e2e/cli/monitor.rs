use chanbox_tests::{
    host::Host,
    telegram::{FakeTelegram, build_update},
};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use super::{ECHO_AGENT_CONFIG, create_telegram_host, wait_for_done_items};

const ADDRESS_LOG_PREFIX: &str = "/health at http://";

fn create_monitored_host(telegram: &FakeTelegram) -> Host {
    create_telegram_host(telegram, &format!("monitor_address = \"127.0.0.1:0\"\n{ECHO_AGENT_CONFIG}"))
}

pub async fn get_monitor_path(host: &Host, path: &str) -> String {
    host.wait_for_log(ADDRESS_LOG_PREFIX).await;
    let log = host.read_file("log");
    let mut stream =
        TcpStream::connect(log.split(ADDRESS_LOG_PREFIX).nth(1).unwrap().split(['"', '\n']).next().unwrap())
            .await
            .unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn metrics_and_spans_trace_message_from_admission_to_send() {
    let telegram = FakeTelegram::start().await;
    let host = create_monitored_host(&telegram);
    let _process = host.spawn(&["run", "--log", "debug", "--log-format", "json"]);
    telegram.push_updates([build_update(1, "hello")]);
    telegram.wait_for_calls("sendMessage", 1).await;
    wait_for_done_items(&host, 1).await;

    assert!(get_monitor_path(&host, "/health").await.starts_with("HTTP/1.0 200"));
    let metrics = get_monitor_path(&host, "/metrics").await;
    for expected in [
        r#"chanbox_entries_total{channel="telegram",verdict="accepted"} 1"#,
        r#"chanbox_attempts_total{channel="telegram",outcome="sent"} 1"#,
        r#"chanbox_attempts_total{channel="telegram",outcome="unknown"} 0"#,
        r#"chanbox_channel_up{channel="telegram"} 1"#,
        r#"chanbox_inbox_items{state="queued"} 0"#,
    ] {
        assert!(metrics.lines().any(|line| line == expected), "{expected}\n{metrics}");
    }

    let records: Vec<Value> = host.read_file("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let find_record = |message: &str| records.iter().find(|record| record["message"] == message).unwrap();
    assert_eq!(find_record("queued")["span"]["channel"], "telegram");
    assert_eq!(find_record("queued")["item"], find_record("settled")["spans"][0]["item"]);
    assert_eq!(find_record("settled")["outcome"], "Sent");
}

#[tokio::test]
async fn health_reports_channel_that_cannot_connect() {
    let telegram = FakeTelegram::start().await;
    let host = create_monitored_host(&telegram);
    // A bound socket that does not listen refuses connections, and no concurrent test can take its port.
    let unlistening_socket = TcpSocket::new_v4().unwrap();
    unlistening_socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    super::edit_config(&host, telegram.origin(), &format!("http://{}", unlistening_socket.local_addr().unwrap()));
    let _process = host.spawn(&["run"]);
    let health = get_monitor_path(&host, "/health").await;
    assert!(health.starts_with("HTTP/1.0 503") && health.contains("channel telegram is "), "{health}");
}
