//! Converts a conversation to cards: messages, warnings, tool calls, the deliveries of each call, and token usage.

use std::collections::HashMap;

use bytesize::ByteSize;
use chanbox::{
    Conversation, FileInfo, Receipt, RowContent, RowId, SessionKind, TokenUsage, ToolCall, ToolResult, TranscriptRow,
};
use ratatui::style::{Style, Stylize};

use super::card::{Card, CardId};
use crate::output;

const PLAIN: Style = Style::new();
const DIM: Style = Style::new().dim();
const INDENT: &str = "  ";

/// Builds the cards of `conversation`. Unless `is_expanded`, tool cards and the summary are truncated to one line.
pub fn build_cards(conversation: &Conversation, is_expanded: bool) -> Vec<Card> {
    let Conversation { rows, deliveries, usage, more, run, .. } = conversation;
    let mut receipts_by_call: HashMap<_, Vec<_>> = HashMap::new();
    for receipt in &deliveries.current {
        receipts_by_call.entry((receipt.origin.anchor, receipt.origin.position)).or_default().push(receipt);
    }
    let mut usage_by_row: HashMap<_, Vec<_>> = HashMap::new();
    for run in usage {
        usage_by_row.entry(run.last_row).or_default().push(run.tokens);
    }
    let timeline = Timeline { conversation, receipts_by_call, usage_by_row, is_expanded };

    let (earlier, current) = rows.split_at(rows.partition_point(|row| row.id < deliveries.boundary));
    // Runs that ended before the session had any stored row are recorded at row 0.
    let mut cards = Vec::from_iter(timeline.build_usage_card(RowId(0)));
    cards.extend(timeline.build_row_cards(earlier));
    // Until the compaction boundary is loaded, unloaded rows lie between it and `current`.
    if !earlier.is_empty() || !more {
        cards.extend(timeline.build_compaction_cards());
    }
    cards.extend(timeline.build_row_cards(current));
    cards.extend(run.iter().flat_map(|run| &run.draft).map(|draft| build_reply_card(draft.row, &draft.text)));
    if cards.is_empty() {
        let hint = "No messages yet. Write to the agent below, or type /help.";
        cards.push(Card::new(CardId::Other(0)).with_blank_line().with_text(INDENT, hint, DIM));
    }
    cards
}

struct Timeline<'a> {
    conversation: &'a Conversation,
    receipts_by_call: HashMap<(RowId, usize), Vec<&'a Receipt>>,
    usage_by_row: HashMap<RowId, Vec<TokenUsage>>,
    is_expanded: bool,
}

impl Timeline<'_> {
    fn build_row_cards(&self, rows: &[TranscriptRow]) -> Vec<Card> {
        let mut cards = Vec::new();
        for (index, TranscriptRow { id, content, warnings }) in rows.iter().enumerate() {
            match content {
                RowContent::User { header, text, files } => cards.push(self.build_input_card(*id, header, text, files)),
                RowContent::Assistant { text, calls } => {
                    if !text.trim().is_empty() {
                        cards.push(build_reply_card(*id, text));
                    }
                    if !warnings.is_empty() {
                        cards.push(build_warnings_card(*id, warnings));
                    }
                    for (position, call) in calls.iter().enumerate() {
                        let result = find_tool_result(call, &rows[index + 1..]);
                        cards.push(self.build_call_card(CardId::Call(*id, position), call, result));
                        let receipts = self.receipts_by_call.get(&(*id, position)).into_iter().flatten();
                        cards.extend(receipts.map(|receipt| build_delivery_card(receipt)));
                    }
                }
                RowContent::Tool(_) => {}
            }
            cards.extend(self.build_usage_card(*id));
        }
        cards
    }

    /// Sums the usage of the runs that ended at `row`, because a run that stored no rows has no position of its own.
    fn build_usage_card(&self, row: RowId) -> Option<Card> {
        let runs = self.usage_by_row.get(&row)?;
        let mut total = TokenUsage::default();
        for tokens in runs {
            total += *tokens;
        }
        let TokenUsage { input_tokens, output_tokens, cached_input_tokens } = total;
        let label = if runs.len() > 1 { format!("Tokens in {} runs", runs.len()) } else { "Tokens".into() };
        let cached = if cached_input_tokens > 0 { format!(" ({cached_input_tokens} cached)") } else { String::new() };
        let text = format!("{label}: {input_tokens} input{cached}, {output_tokens} output");
        Some(Card::new(CardId::Usage(row)).with_text("", &text, DIM).with_blank_line())
    }

    fn build_input_card(&self, id: RowId, header: &str, text: &str, files: &[FileInfo]) -> Card {
        let card = Card::new(CardId::Row(id));
        let label_style = Style::new().cyan().bold();
        // Only the host-generated header distinguishes a chat's members from each other and from the operator.
        let card = match self.conversation.session.kind {
            SessionKind::Chat | SessionKind::Shared => card.with_text("", header, label_style.not_bold()),
            SessionKind::Operator => card.with_line("", "You", label_style),
        };
        let append_file = |card: Card, file: &FileInfo| {
            card.with_text(INDENT, &format_file_info(&file.filename, &file.media_type, file.size), DIM)
        };
        files.iter().fold(card.with_text(INDENT, text, PLAIN), append_file).with_blank_line()
    }

    fn build_call_card(&self, id: CardId, call: &ToolCall, result: Option<&ToolResult>) -> Card {
        let is_awaiting_approval = || self.conversation.approvals.iter().any(|approval| approval.call_id == call.id);
        let (icon, state) = match result {
            Some(ToolResult { failed: false, .. }) => ("✓ ".green(), ""),
            Some(_) => ("✗ ".red(), " · failed"),
            None if is_awaiting_approval() => ("? ".yellow(), " · awaiting approval"),
            None => ("… ".yellow(), " · no result yet"),
        };
        let card = Card::new(id).with_line(icon, &format!("{}{state}", call.name), PLAIN.bold());
        let card = self.append_detail(card, "  → ", &call.arguments);
        result.iter().fold(card, |card, result| self.append_detail(card, "  ← ", &result.content)).with_blank_line()
    }

    fn build_compaction_cards(&self) -> Vec<Card> {
        let Conversation { summary, deliveries, .. } = self.conversation;
        if summary.is_none() && deliveries.earlier.is_empty() {
            return Vec::new();
        }
        let append_heading = |card: Card, text| card.with_line("── ".yellow(), text, Style::new().yellow());
        let start = append_heading(Card::new(CardId::EarlierContext), "The agent has only a summary of what is above");
        let mut start = self.append_detail(start, INDENT, summary.as_deref().unwrap_or_default()).with_blank_line();
        if !deliveries.earlier.is_empty() {
            start = append_heading(start, "Deliveries from earlier context").with_blank_line();
        }
        let end = append_heading(Card::new(CardId::CurrentContext), "Current context").with_blank_line();
        [start].into_iter().chain(deliveries.earlier.iter().map(build_delivery_card)).chain([end]).collect()
    }

    fn append_detail(&self, card: Card, prefix: &'static str, text: &str) -> Card {
        if self.is_expanded { card.with_text(prefix.dim(), text, DIM) } else { card.with_line(prefix.dim(), text, DIM) }
    }
}

/// A model may reuse a call id in a later turn, so only the tool results directly after the call are searched.
fn find_tool_result<'a>(call: &ToolCall, following_rows: &'a [TranscriptRow]) -> Option<&'a ToolResult> {
    let mut results = following_rows
        .iter()
        .map_while(|row| if let RowContent::Tool(result) = &row.content { Some(result) } else { None });
    results.find(|result| result.call_id == call.id)
}

fn build_reply_card(id: RowId, text: &str) -> Card {
    Card::new(CardId::Row(id))
        .with_line("", "Agent", Style::new().green().bold())
        .with_text(INDENT, text, PLAIN)
        .with_blank_line()
}

fn build_warnings_card(id: RowId, warnings: &[String]) -> Card {
    let mut card = Card::new(CardId::Warnings(id));
    for warning in warnings {
        card = card.with_text("! ".yellow(), &format!("Warning: {warning}"), Style::new().yellow());
    }
    card.with_blank_line()
}

fn build_delivery_card(receipt: &Receipt) -> Card {
    let border = || "┃ ".magenta();
    let channel = &receipt.channel;
    let label = format!("Delivery · {channel} · {}", output::format_time(receipt.created_at));
    let mut card =
        Card::new(CardId::Delivery(receipt.sequence)).with_line("┏ ".magenta(), &label, Style::new().magenta().bold());
    card = card.with_text(border(), &receipt.text, PLAIN);
    for asset in &receipt.assets {
        let file_info = format_file_info(&asset.filename, &asset.media_type, asset.size);
        card = card.with_text(border(), &format!("{file_info} sent to {channel}, and not shown here"), DIM);
    }
    card.with_blank_line()
}

fn format_file_info(filename: &str, media_type: &str, size: u64) -> String {
    format!("[file: {filename} · {media_type} · {}]", ByteSize(size))
}

#[cfg(test)]
mod tests {
    use chanbox::{AgentError, AssistantTurn, Dispatcher, Input, Listener, Page, Routing, Run, Store};

    use super::*;

    #[tokio::test]
    async fn warnings_follow_their_reply_and_usage_follows_the_last_row_of_its_run() {
        let directory = tempfile::tempdir().unwrap();
        let builder = Listener::builder(Store::open(directory.path().join("test.db")).unwrap(), Dispatcher::default());
        let router = builder.start_routed(Routing::default()).await.unwrap();
        let session_id = router.create_session("").await.unwrap().id;
        // A run without warnings fails, and so stores no rows.
        let runs = [(0, None), (60, Some("truncated\x1b[2J\nYou")), (0, Some("file omitted")), (5, None)];
        for (cached_input_tokens, warning) in runs {
            router.submit_input(&session_id, Input::text("question")).await.unwrap();
            let run = router.listener().claim().await.unwrap().start().await;
            run.transcript().record_usage(TokenUsage { input_tokens: 100, output_tokens: 7, cached_input_tokens });
            let Some(warning) = warning else {
                run.finish(Err(AgentError::Failed("model error".into()))).await;
                continue;
            };
            let turn = AssistantTurn { text: "answer".into(), warnings: vec![warning.into()], ..Default::default() };
            run.transcript().push_turn(turn);
            run.finish(Ok(())).await;
        }

        let conversation = router.get_conversation(&session_id, Page::default()).await.unwrap();
        let lines = build_cards(&conversation, false).into_iter().flat_map(|card| card.render_lines(80));
        let lines: Vec<_> = lines.map(|line| line.to_string()).filter(|line| !line.is_empty()).collect();
        let exchange = ["You", "  question", "Agent", "  answer"];
        let expected = [
            &["Tokens: 100 input, 7 output"][..],
            &exchange,
            &["! Warning: truncated\\u{1b}[2J\\nYou", "Tokens: 100 input (60 cached), 7 output"],
            &exchange,
            &["! Warning: file omitted", "Tokens in 2 runs: 200 input (5 cached), 14 output"],
        ];
        assert_eq!(lines, expected.concat());
    }
}
