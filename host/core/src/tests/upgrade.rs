use std::assert_matches;

use ItemState::*;

use super::*;

/// A host of schema version 1 left this file, in the middle of a send. It must never be regenerated.
const SCHEMA_1: &[u8] = include_bytes!("../../fixtures/schema-1.db");

#[test]
fn the_fixture_has_rows_in_every_table() {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("test.db"), SCHEMA_1).unwrap();
    let database = rusqlite::Connection::open(directory.path().join("test.db")).unwrap();
    let mut tables = database.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").unwrap();
    for table in tables.query_map([], |row| row.get::<_, String>(0)).unwrap().map(Result::unwrap) {
        assert!(database.prepare(&format!("SELECT 1 FROM {table}")).unwrap().exists([]).unwrap(), "{table} is empty");
    }
}

#[test]
fn the_fixture_ends_up_with_the_tables_and_indexes_of_a_new_database() {
    let old = TempDir::new().unwrap();
    let new = TempDir::new().unwrap();
    std::fs::write(old.path().join("test.db"), SCHEMA_1).unwrap();
    let [old, new] = [old, new].map(|directory| {
        let fixture = TestContext::open(directory);
        let names = "SELECT group_concat(name ORDER BY name) FROM sqlite_schema";
        rusqlite::Connection::open(fixture.path()).unwrap().query_row(names, [], |row| row.get::<_, String>(0)).unwrap()
    });
    assert_eq!(old, new);
}

#[tokio::test]
async fn a_database_of_schema_1_opens_whole() {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("test.db"), SCHEMA_1).unwrap();
    let fixture = TestContext::open(directory);

    assert_eq!(
        fixture.list_states().await,
        [Done, Done, Failed, Interrupted, Discarded, Running, Queued, Quarantined, Discarded]
    );
    let of_chat = InboxFilter { channel: "chat".parse().ok(), ..InboxFilter::default() };
    assert_eq!(
        fixture.store.list_items(of_chat).await.unwrap(),
        fixture.store.list_items(InboxFilter::default()).await.unwrap()
    );
    assert_eq!(fixture.store.get_item(ItemId(7)).await.unwrap().entry, Entry::Message(create_message("7")));
    let sends: Vec<_> = fixture.list_sends().await.iter().map(|send| (send.item.unwrap().0, send.outcome)).collect();
    assert_eq!(sends, [(6, Outcome::Unknown), (2, Outcome::Sent), (1, Outcome::Sent)]);
    assert_eq!(fixture.store.get_status().await.unwrap().channels[0].health.fuel_used, 2);
    let history = fixture.store.read_history("main").await.unwrap();
    assert_eq!((history.summary.as_deref(), history.rows.len()), (Some("earlier"), 5));
    assert_matches!(&history.rows[0].turn, Turn::User(parts) if matches!(parts[..], [Part::Text(_), Part::Image(_)]));
    let journal = Journal::new(fixture.store.clone());
    let delivery = journal.history("main").await.unwrap().earlier.remove(0);
    assert_eq!(journal.read_asset("main", &delivery.id, &delivery.assets[0].id).await.unwrap().bytes, "PNG");
    let routed = fixture.store.get_session(&fixture.store.get_item(ItemId(9)).await.unwrap().session).await.unwrap();
    let owner = Chat { channel: "chat".parse().unwrap(), conversation_id: "chat-2".into() };
    assert_eq!((&*routed.title, routed.owner, routed.attached), ("work", Some(owner), true));

    let chat = FakeChannel::configure("chat", |fake| fake.account = "bot-1".into());
    spawn_agent(&fixture.start(&[&chat]).await, Arc::new(ScriptedAgent));
    assert_eq!(chat.submit_ids(&["1"]).await, [Verdict::Duplicate]);
    fixture
        .wait_for_states(&[Done, Done, Failed, Interrupted, Discarded, Interrupted, Done, Quarantined, Discarded])
        .await;
    assert_eq!((&*chat.cursors.lock(), &*chat.sent.lock()), (&vec![Some("7".into())], &vec!["re 7".into()]));
}
