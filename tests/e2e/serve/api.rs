use std::os::unix::fs::PermissionsExt;

use chanbox_tests::api::read_json_response;

use super::*;

const INPUT_ID: &str = "00000000-0000-4000-8000-000000000001";

/// Returns the method and path of every request in the tables of docs/api.md.
fn list_documented_requests() -> Vec<String> {
    let mut lines = Vec::new();
    for row in include_str!("../../../docs/api.md").lines().filter_map(|request_line| request_line.strip_prefix("| `"))
    {
        let mut spans = row.split(" |").next().unwrap().split('`').step_by(2);
        let Some(first) = spans.next().filter(|first| first.contains(" /")) else { continue };
        let stem = first.rsplit_once('/').unwrap().0;
        lines.extend(spans.map(|other| format!("{stem}{other}")).chain([first.to_owned()]));
    }
    lines
        .iter()
        .map(|request_line| request_line.replace("{id}", "1").replace("{name}", "none"))
        .chain(["GET /events?session".into()])
        .collect()
}

#[tokio::test]
async fn documented_routes_exist_and_validate_token_host_and_origin() {
    let fixture = ServeFixture::start("", "").await;
    let api = &fixture.api;
    let bearer = fixture.api.authorization();
    assert!(api.base_url.starts_with("http://127.0.0.1:"));
    assert_eq!(fixture.host.path("chanbox.db.token").metadata().unwrap().permissions().mode() & 0o077, 0);
    assert!(list_documented_requests().len() >= 25 && !fixture.host.read_file("log").contains(&api.token));
    for request_line in list_documented_requests() {
        let token = ("authorization", &*bearer);
        for (headers, status, expected_error) in [
            (&[][..], 401, "token"),
            (&[("authorization", "Bearer wrong")], 401, "token"),
            (&[token, ("host", "other.example")], 403, "Host"),
            (&[token, ("origin", "http://other.example")], 403, "Origin"),
        ] {
            let (actual_status, body) = read_json_response(api.send_raw(&request_line, headers, ()).await).await;
            assert!(
                actual_status == status && body["error"].as_str().unwrap().contains(expected_error),
                "{request_line}: {actual_status} {body}"
            );
        }
        let response =
            api.send_raw(&request_line, &[token, ("origin", api.base_url.trim_end_matches("/api"))], ()).await;
        if !response.status().is_success() {
            let (status, body) = read_json_response(response).await;
            assert!(
                ![401, 403, 405].contains(&status) && body["error"] != "API route not found",
                "{request_line}: {body}"
            );
        }
    }
}

#[tokio::test]
async fn invalid_request_reports_cause_and_changes_nothing() {
    let fixture = ServeFixture::start("", "").await;
    let input = format!("POST /sessions/{}/input", fixture.create_session("").await);
    let api = &fixture.api;
    let before = fixture.get_list("/sessions").await;
    for (request_line, body, status, expected_error) in [
        (&*input, json!({}), 422, "missing field `text`"),
        (&input, json!({"text": " \n"}), 422, "is empty"),
        (&input, json!({"text": 1}), 422, "text: invalid type"),
        (&input, json!({"text": "hi", "txet": 1}), 422, "unknown field `txet`"),
        (&input, json!({"text": "hi", "id": "1"}), 422, "expected a UUID"),
        (&input, json!({"text": "x".repeat((256 << 10) + 1)}), 422, "longer than 262144"),
        ("POST /sessions/none/input", json!({"text": "hi"}), 404, "session not found"),
        ("GET /inbox?state=lost", Value::Null, 400, "unknown variant `lost`"),
        ("GET /sends?limit=1001", Value::Null, 400, "at most 1000"),
        ("GET /inbox/x", Value::Null, 400, "Cannot parse"),
        ("POST /inbox/9/retry", Value::Null, 404, "no item 9"),
        ("PUT /status", Value::Null, 405, "method is not allowed"),
        ("GET /nothing", Value::Null, 404, "route not found"),
    ] {
        api.assert_error(request_line, body, status, expected_error).await;
    }
    for (body, status, expected_error) in [
        ("{".to_owned(), 400, "EOF"),
        ("[".repeat(10_000), 422, "invalid type"),
        (" ".repeat((4 << 20) + 1), 413, "4 MiB"),
    ] {
        let (actual_status, response) = api.send_json(&input, body).await;
        assert!(
            actual_status == status && response["error"].as_str().unwrap().contains(expected_error),
            "{actual_status} {response}"
        );
    }
    assert_eq!(
        read_json_response(api.send_raw(&input, &[("authorization", &api.authorization())], "text=hi").await).await.0,
        415
    );
    assert!(fixture.get_list("/sessions").await == before && fixture.get_list("/inbox").await.is_empty());
}

#[tokio::test]
async fn input_is_idempotent_by_id_and_streams_events() {
    let mut fixture = ServeFixture::start("inbox_limit = 1", "").await;
    let id = fixture.create_session("").await;
    let request_line = format!("POST /sessions/{id}/input");
    let input = json!({"id": INPUT_ID, "text": "wake up"});
    let mut events = fixture.api.open_event_stream(&format!("?session={id}")).await;
    fixture.create_session("another").await;
    assert_eq!(fixture.api.request_ok(&request_line, input.clone()).await, json!({"item": 1, "duplicate": false}));

    let mut received = events.read_until("run_ended").await;
    let history = fixture.api.get(&format!("/sessions/{id}/history")).await;
    if !received.iter().any(|event| event["type"] == "delivery") {
        received.extend(events.read_until("delivery").await);
    }
    let filter_events =
        |event_type: &str| received.iter().filter(|event| event["type"] == event_type).collect::<Vec<_>>();
    assert!(
        filter_events("session").is_empty()
            && filter_events("queued").len() == 1
            && filter_events("run_started").len() == 1
    );
    assert_eq!(history["rows"], json!(Vec::from_iter(filter_events("row").iter().map(|event| &event["row"]))));
    assert_eq!(
        (&filter_events("text")[0]["text"], &filter_events("text")[0]["row"]),
        (&json!("done"), &history["rows"][3]["id"])
    );
    assert_eq!(filter_events("delivery")[0]["delivery_id"], history["deliveries"]["current"][0]["id"]);
    assert_eq!(history["session"]["title"], "wake up");
    let page = fixture.api.get(&format!("/sessions/{id}/history?before=4&limit=2")).await;
    assert_eq!((&page["rows"], &page["more"]), (&json!(history["rows"].as_array().unwrap()[1..3]), &json!(true)));

    fixture.restart(Signal::KILL).await;
    fixture.api.assert_error(&request_line, json!({"id": INPUT_ID, "text": "another"}), 409, "different input").await;
    fixture.wait_for_item_state(&fixture.submit_input(&id, "hang").await, "running").await;
    fixture.api.assert_error(&request_line, json!({"text": "one too many"}), 429, "full").await;
    assert_eq!(fixture.api.request_ok(&request_line, input).await, json!({"item": 1, "duplicate": true}));
    assert_eq!(fixture.get_list("/inbox").await.len(), 2);
}
