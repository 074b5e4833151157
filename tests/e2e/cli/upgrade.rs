//! Upgrades from databases that a release with schema 1 wrote. `tests/rig/write_schema_1.py` describes their content.

use std::{collections::BTreeSet, fs, os::unix::process::ExitStatusExt, time::Duration};

use axum::body::to_bytes;
use chanbox::{Part, Turn};
use chanbox_tests::{
    api::ApiClient,
    host::Host,
    model::{FakeModel, Request, Step},
    telegram::{FakeTelegram, build_update},
    wait::{wait_until, with_timeout},
};
use rusqlite::{Connection, OpenFlags};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{create_telegram_host, edit_config, wait_for_done_items};

const RUN_DATABASE: &[u8] = include_bytes!("../../fixtures/schema-1-run.db");
const SERVE_DATABASE: &[u8] = include_bytes!("../../fixtures/schema-1-serve.db");

const AUTO_REPLY: &str = "auto_reply = true\n";
/// The JPEG signature and `photo`, in base64.
const PHOTO_URL: &str = "data:image/jpeg;base64,/9j/cGhvdG8=";
const PNG_SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";

/// The columns of each table that neither the migration nor a later run may change, except for file content.
const PRESERVED_COLUMNS: [(&str, &str); 8] = [
    ("accounts", "id, channel, account, cursor"),
    ("seen", "account, message_id, at"),
    ("inbox", "id, channel, message_id, session, received_at, entry"),
    ("sessions", "id, title, channel, conversation, owned, trashed, created_at, keep_from, summary"),
    ("chats", "channel, conversation, session"),
    ("transcript", "session, id, json_remove(turn, '$.user[1].image.bytes')"),
    ("sends", "id, item, run_id, channel, destination, started_at, settled_at, outcome, message_ids, text"),
    ("deliveries", "sequence, id, session, anchor, position, run_id, call_id, created_at, format, text"),
];

/// Adds 4 MiB of files to each table that the migration rewrites, in the trashed session so that no run loads them.
/// Hexadecimal digits are valid base64.
const ENLARGE_SQL: &str = "
    CREATE TEMP TABLE numbers AS
        WITH RECURSIVE series(n) AS (SELECT 100 UNION ALL SELECT n + 1 FROM series WHERE n < 227) SELECT n FROM series;
    INSERT INTO transcript
        SELECT session, n, json_set(turn, '$.user[1].image.bytes', hex(randomblob(16384))) FROM numbers, transcript
        WHERE id = 1 AND session = (SELECT id FROM sessions WHERE trashed);
    INSERT INTO assets SELECT 2, n, 'asset-' || n, 'a.png', 'image/png', randomblob(32768) FROM numbers;
    INSERT INTO uploads
        SELECT 'upload-' || n, id, 'message-' || n, 0, 'a.png', 'image/png', randomblob(32768) FROM numbers, sessions
        WHERE trashed;";

/// Each row as a JSON array of its table's name and its columns, with the content of its file.
type Snapshot = BTreeSet<(String, Vec<u8>)>;

struct UpgradeFixture {
    telegram: FakeTelegram,
    model: FakeModel,
    host: Host,
}

impl UpgradeFixture {
    /// Creates a host with a copy of `database`. `channel_config` is appended to the channel's table.
    async fn create(database: &[u8], channel_config: &str) -> Self {
        let telegram = FakeTelegram::start().await;
        let model = FakeModel::start().await;
        let agent_config = format!("[agent]\nbase_url = \"{}\"\nmodel = \"test\"\n", model.base_url());
        let host = create_telegram_host(&telegram, &agent_config);
        host.write_file("chanbox.toml", host.read_file("chanbox.toml") + channel_config);
        host.write_file("chanbox.db", database);
        let fixture = Self { telegram, model, host };
        // A staged upload expires after an hour.
        fixture.execute_sql("UPDATE uploads SET staged_at = unixepoch() * 1000 WHERE message_id IS NULL");
        fixture
    }

    fn execute_sql(&self, sql: &str) {
        Connection::open(self.host.path("chanbox.db")).unwrap().execute_batch(sql).unwrap();
    }

    /// A read-only connection never checkpoints, so the next host finds the write-ahead log as a kill left it.
    fn open_read_only(&self) -> Connection {
        Connection::open_with_flags(self.host.path("chanbox.db"), OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap()
    }

    fn read_schema_version(&self) -> i64 {
        self.open_read_only().query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap()
    }

    fn read_snapshot(&self) -> Snapshot {
        let database = self.open_read_only();
        let select = |sql: &str| -> Vec<(String, Vec<u8>)> {
            let mut statement = database.prepare(sql).unwrap();
            statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap().map(Result::unwrap).collect()
        };
        let mut snapshot = Snapshot::new();
        for (table, columns) in PRESERVED_COLUMNS {
            snapshot.extend(select(&format!("SELECT json_array('{table}', {columns}), x'' FROM {table}")));
        }
        let is_schema_1 = self.read_schema_version() == 1;
        let join = if is_schema_1 { "" } else { "JOIN blobs ON blobs.id = blob" };
        for (table, columns) in [("assets", "delivery, position"), ("uploads", "session, message_id, staged_at")] {
            let key = format!("json_array('{table}', {table}.id, {columns}, filename, media_type)");
            snapshot.extend(select(&format!("SELECT {key}, bytes FROM {table} {join}")));
        }
        if is_schema_1 {
            let sql = "SELECT json_array('images', session, id), CAST(turn AS BLOB) FROM transcript
                WHERE turn -> '$.user[1].image' IS NOT NULL";
            snapshot.extend(select(sql).into_iter().map(|(key, turn)| (key, decode_image(&turn))));
        } else {
            let sql = format!("SELECT json_array('images', session, row_id), bytes FROM transcript_files {join}");
            snapshot.extend(select(&sql));
        }
        snapshot
    }

    #[track_caller]
    fn assert_preserved(&self, original: &Snapshot) {
        let current = self.read_snapshot();
        let missing_keys: Vec<&String> = original.difference(&current).map(|(key, _)| key).collect();
        assert!(missing_keys.is_empty(), "rows were lost or changed: {missing_keys:#?}");
        let database = self.open_read_only();
        assert_eq!(database.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
        assert!(!database.prepare("PRAGMA foreign_key_check").unwrap().exists([]).unwrap());
    }

    /// Asserts the state of each inbox item, oldest first.
    async fn assert_states(&self, expected_states: &[&str]) {
        let items = self.host.run_json(&["inbox", "list"]).await;
        let states: Vec<&str> = get_array(&items).iter().rev().map(|item| item["state"].as_str().unwrap()).collect();
        assert_eq!(states, expected_states);
    }

    /// Asserts that each chat received one reply, to its queued input.
    #[track_caller]
    fn assert_queued_input_answered_once(&self) {
        let calls = self.telegram.get_calls("sendMessage");
        let mut replies: Vec<String> = calls
            .iter()
            .filter(|call| call.get_text("text").starts_with("re: "))
            .map(|call| format!("{} {}", call.get_integer("chat_id").unwrap(), call.get_text("text")))
            .collect();
        replies.sort();
        assert_eq!(replies, ["7001 re: first chat's queued input", "7002 re: second chat's queued input"]);
    }

    async fn assert_first_poll_offset(&self, expected_offset: i64) {
        let polls = self.telegram.wait_for_calls("getUpdates", 1).await;
        assert_eq!(polls[0].get_integer("offset"), Some(expected_offset));
    }

    /// Returns the body of the first model request whose input contains `text`.
    #[track_caller]
    fn get_request_body(&self, text: &str) -> String {
        let has_text = |request: &Request| request.input().is_some_and(|input| input.contains(text));
        self.model.requests().into_iter().find(has_text).unwrap().body.to_string()
    }
}

/// Returns the bytes of the image in a transcript row of schema 1.
fn decode_image(turn_json: &[u8]) -> Vec<u8> {
    let Turn::User(parts) = serde_json::from_slice::<Turn>(turn_json).unwrap() else { panic!("not a user turn") };
    let Part::Image(file) = &parts[1] else { panic!("not an image: {:?}", parts[1]) };
    file.bytes.to_vec()
}

fn get_array(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn get_id(value: &Value) -> &str {
    value["id"].as_str().unwrap()
}

/// Asserts that `path` serves the PNG signature followed by `filename`.
async fn assert_file_content(api: &ApiClient, path: &str, filename: &str) {
    let response = api.send_raw(&format!("GET {path}"), &[("authorization", &api.authorization())], ()).await;
    let content = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    assert_eq!(content.to_vec(), [PNG_SIGNATURE, filename.as_bytes()].concat(), "{path}");
}

#[tokio::test]
async fn run_database_is_preserved_and_queued_input_is_answered_once() {
    let fixture = UpgradeFixture::create(RUN_DATABASE, "").await;
    let original = fixture.read_snapshot();
    let default_config = fixture.host.read_file("chanbox.toml");
    fixture.host.write_file("chanbox.toml", format!("session = \"main\"\n{default_config}"));
    let process = fixture.host.spawn(&["run"]);
    fixture.assert_first_poll_offset(6).await;
    wait_for_done_items(&fixture.host, 4).await;
    assert!(process.stop(Signal::TERM).await.success());
    fixture.assert_preserved(&original);
    let context = fixture.get_request_body("second chat's queued input");
    assert!(context.contains("re: second chat's history") && context.contains(PHOTO_URL), "{context}");

    // By default, new input from the first chat goes to a session of its own.
    fixture.host.write_file("chanbox.toml", default_config);
    fixture.telegram.push_updates([build_update(6, "after the upgrade")]);
    fixture.model.enqueue_steps([Step::Text("NO_REPLY".into())]);
    let process = fixture.host.spawn(&["run"]);
    wait_for_done_items(&fixture.host, 5).await;
    assert!(process.stop(Signal::TERM).await.success());
    assert!(!fixture.get_request_body("after the upgrade").contains("second chat's"));
    // Schema 1 did not record whether the killed run had started a tool, so it is not repeated.
    fixture.assert_states(&["done", "done", "interrupted", "done", "done", "done"]).await;
    fixture.assert_queued_input_answered_once();
}

#[tokio::test]
async fn chat_input_left_by_run_gets_no_operator_privileges_under_serve() {
    let fixture = UpgradeFixture::create(RUN_DATABASE, "").await;
    let (_process, api) = ApiClient::start_server(&fixture.host).await;
    assert_eq!(api.get("/sessions/main").await["kind"], "shared");

    // Without `auto_reply`, only the operator's input may send without an approval.
    for done_count in [3, 4] {
        wait_until("an approval", async || api.get("/approvals").await != json!([])).await;
        let approvals = api.get("/approvals").await;
        assert_eq!(approvals[0]["tool_name"], "channel_send");
        api.request_ok(&format!("POST /approvals/{}", get_id(&approvals[0])), json!({"allow": true})).await;
        wait_for_done_items(&fixture.host, done_count).await;
    }
    fixture.assert_queued_input_answered_once();
    assert!(!fixture.get_request_body("first chat's queued input").contains("second chat's"));

    let session = api.request_ok("POST /sessions", json!({})).await;
    api.request_ok(&format!("POST /sessions/{}/input", get_id(&session)), json!({"text": "operator's input"})).await;
    wait_for_done_items(&fixture.host, 5).await;
    let has_configure_tool = |text: &str| fixture.get_request_body(text).contains(r#""name":"channel_configure""#);
    assert!(has_configure_tool("operator's input"));
    assert!(!has_configure_tool("first chat's queued input") && !has_configure_tool("second chat's queued input"));
}

#[tokio::test]
async fn serve_database_is_preserved_and_queued_input_is_answered_once() {
    let fixture = UpgradeFixture::create(SERVE_DATABASE, AUTO_REPLY).await;
    let original = fixture.read_snapshot();
    let (_process, api) = ApiClient::start_server(&fixture.host).await;
    fixture.assert_first_poll_offset(8).await;
    wait_for_done_items(&fixture.host, 9).await;
    fixture.assert_preserved(&original);
    fixture.assert_states(&[&["done"; 6][..], &["interrupted"], &["done"; 3]].concat()).await;
    fixture.assert_queued_input_answered_once();

    let compacted = fixture.get_request_body("first chat's queued input");
    assert!(compacted.contains("the summary") && compacted.contains("re: first chat's history"), "{compacted}");
    assert!(!compacted.contains("before the compaction") && !compacted.contains("second chat's"), "{compacted}");
    assert!(fixture.get_request_body("second chat's queued input").contains(PHOTO_URL));
    // The PNG signature and `queued.png`, in base64.
    assert!(fixture.get_request_body("operator's queued input").contains("iVBORw0KGgpxdWV1ZWQucG5n"));

    let trashed = api.get("/sessions?trashed=true").await;
    api.request_ok(&format!("POST /sessions/{}/restore", get_id(&trashed[0])), Value::Null).await;
    let sessions = api.get("/sessions").await;
    let find_session = |title: &str| get_array(&sessions).iter().find(|session| session["title"] == title).unwrap();
    for title in ["before the compaction", "second chat's history"] {
        assert_eq!(find_session(title)["kind"], "chat");
        assert_eq!(find_session(title)["attached"], true);
    }
    for (title, filename, delivery_count) in [("active", "admitted.png", 2), ("trashed", "trashed.png", 1)] {
        assert_eq!(find_session(title)["kind"], "operator");
        let path = format!("/sessions/{}", get_id(find_session(title)));
        let history = api.get(&format!("{path}/history")).await;
        assert_eq!(history["rows"][0]["text"], format!("the {title} report"));
        assert_file_content(&api, &format!("{path}/uploads/{}/preview", get_id(&history["uploads"][0])), filename)
            .await;
        let deliveries = get_array(&history["deliveries"]["current"]);
        assert_eq!(deliveries.len(), delivery_count);
        let asset_id = get_id(&deliveries[0]["assets"][0]);
        let asset_path = format!("{path}/deliveries/{}/assets/{asset_id}", get_id(&deliveries[0]));
        assert_file_content(&api, &asset_path, "report.png").await;
    }

    let sql = "SELECT id FROM uploads WHERE message_id IS NULL";
    let staged_id: String = fixture.open_read_only().query_row(sql, [], |row| row.get(0)).unwrap();
    let path = format!("/sessions/{}", get_id(find_session("active")));
    api.request_ok(&format!("POST {path}/input"), json!({"text": "staged", "attachments": [staged_id]})).await;
    assert_file_content(&api, &format!("{path}/uploads/{staged_id}/preview"), "staged.png").await;
}

#[tokio::test]
async fn kills_during_the_migration_lose_nothing() {
    let fixture = UpgradeFixture::create(SERVE_DATABASE, AUTO_REPLY).await;
    fixture.execute_sql(ENLARGE_SQL);
    let original = fixture.read_snapshot();
    // A kill may arrive after the migration, and must not then find a run that has sent its reply.
    let hanging_model = FakeModel::start_with_fallback(|_| Step::Hang).await;
    edit_config(&fixture.host, fixture.model.base_url(), hanging_model.base_url());
    let get_wal_size = || fs::metadata(fixture.host.path("chanbox.db-wal")).map_or(0, |metadata| metadata.len());

    // The log's size measures the transaction's progress. The last kill follows the commit, during `VACUUM`.
    let mut rollback_count = 0;
    for kill_wal_size in [1, 2 << 20, 6 << 20, 10 << 20, 14 << 20, u64::MAX] {
        let process = fixture.host.spawn(&["serve", "--port", "0"]);
        let wait_for_progress = async {
            while get_wal_size() < kill_wal_size && fixture.read_schema_version() == 1 {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        with_timeout(&format!("a write-ahead log of {kill_wal_size} bytes"), wait_for_progress).await;
        assert_eq!(process.stop(Signal::KILL).await.signal(), Some(Signal::KILL.as_raw()));
        fixture.assert_preserved(&original);
        if fixture.read_schema_version() > 1 {
            break;
        }
        rollback_count += 1;
    }
    assert!(rollback_count > 0, "no kill arrived before the migration's commit");

    edit_config(&fixture.host, hanging_model.base_url(), fixture.model.base_url());
    let (process, _api) = ApiClient::start_server(&fixture.host).await;
    wait_for_done_items(&fixture.host, 9).await;
    assert!(process.stop(Signal::TERM).await.success());
    fixture.assert_preserved(&original);
    fixture.assert_queued_input_answered_once();
    // Deletions shrink the file only in incremental mode, which a completed `VACUUM` enables.
    let auto_vacuum: i64 = fixture.open_read_only().query_row("PRAGMA auto_vacuum", [], |row| row.get(0)).unwrap();
    assert_eq!(auto_vacuum, 2);
}
