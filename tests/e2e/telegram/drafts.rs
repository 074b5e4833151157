//! Previews in private chats, and edited messages in groups.

use chanbox::{CancellationToken, Draft, Format, Outbound};
use serde_json::json;

use super::open_channel;

#[tokio::test]
async fn private_chat_shows_previews_and_then_one_message() {
    let (telegram, channel) = open_channel().await;
    let mut draft = Draft::generate();
    let build_markdown = |text: &str| Outbound { format: Format::Markdown, ..Outbound::text("7001", text) };
    for text in ["**a**", "**a** b"] {
        channel.update_draft(&mut draft, &build_markdown(text)).await.unwrap();
    }
    let expected = json!({
        "chat_id": "7001", "draft_id": draft.number, "text": "a b …",
        "entities": [{ "type": "bold", "offset": 0, "length": 1 }],
    });
    assert_eq!(telegram.get_calls("sendMessageDraft")[1].fields, expected);

    channel.replace_draft(&mut draft, &build_markdown("**a** b c"), &CancellationToken::new()).await.unwrap();
    assert_eq!(telegram.get_sent_texts(), ["a b c"]);
}

#[tokio::test]
async fn group_draft_is_throttled_and_becomes_first_message_of_reply() {
    let (telegram, channel) = open_channel().await;
    let mut draft = Draft::generate();
    let start_time = std::time::Instant::now();
    for length in 1..10 {
        channel.update_draft(&mut draft, &Outbound::text("-100", "a".repeat(length))).await.unwrap();
    }
    let edit_count = telegram.get_calls("editMessageText").len();
    assert!(edit_count as u64 <= start_time.elapsed().as_secs() / 5, "{edit_count} edits");

    let reply = Outbound::text("-100", "a".repeat(4096) + "rest");
    let delivery = channel.replace_draft(&mut draft, &reply, &CancellationToken::new()).await.unwrap();
    assert_eq!(delivery.message_ids, ["9001", "9002"]);
    assert_eq!(telegram.get_calls("editMessageText")[edit_count].get_text("text"), "a".repeat(4096));
    assert_eq!(telegram.get_sent_texts(), ["a …", "rest"]);
}

#[tokio::test]
async fn reply_is_posted_if_group_draft_was_deleted() {
    let (telegram, channel) = open_channel().await;
    let mut draft = Draft::generate();
    channel.update_draft(&mut draft, &Outbound::text("-100", "a")).await.unwrap();
    channel.delete_draft(&draft, &Outbound::text("-100", "")).await.unwrap();
    let delivery = channel.replace_draft(&mut draft, &Outbound::text("-100", "a b"), &CancellationToken::new()).await;
    assert_eq!(delivery.unwrap().message_ids, ["9002"]);
    assert_eq!(telegram.get_sent_texts(), ["a …", "a b"]);
}
