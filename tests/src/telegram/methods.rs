//! The validation and effect of each Bot API method.

use serde_json::{Value, json};

use super::{BOT_USERNAME, TelegramState, build_error};
use crate::fake::{Call, FakeResponse};

type ApiResult<T = Value> = Result<T, FakeResponse>;

pub(super) fn call_method(state: &mut TelegramState, call: &Call) -> ApiResult {
    match &*call.name {
        "getUpdates" => {
            let limit = call.get_integer("limit").unwrap_or(100).clamp(1, 100);
            Ok(state.updates.iter().take(limit as usize).cloned().collect())
        }
        "getMe" => Ok(json!({ "id": state.bot_id, "is_bot": true, "first_name": "Test", "username": BOT_USERNAME })),
        "sendMessage" => {
            validate_text(call, "text", "entities", 1..=4096)?;
            store_message(state, call)
        }
        "sendMessageDraft" => {
            require(get_chat_id(call)? > 0, "TEXTDRAFT_PEER_INVALID")?;
            require(call.get_integer("draft_id").is_some_and(|id| id != 0), "draft_id must be non-zero")?;
            validate_text(call, "text", "entities", 0..=4096).map(|()| true.into())
        }
        "sendPhoto" => handle_upload(state, call, "photo", 10 << 20),
        "sendDocument" => handle_upload(state, call, "document", 50 << 20),
        "editMessageText" => {
            validate_text(call, "text", "entities", 1..=4096)?;
            find_message(state, call, "edit").map(|index| build_message(state.messages[index]))
        }
        "editMessageReplyMarkup" => find_message(state, call, "edit").map(|index| build_message(state.messages[index])),
        "setMessageReaction" => {
            get_chat_id(call)?;
            let emoji = call.fields["reaction"][0]["emoji"].as_str().unwrap_or_default();
            require(["👍", "❤", "🔥", "👀"].contains(&emoji), "REACTION_INVALID").map(|()| true.into())
        }
        "getMyCommands" => Ok(state.commands.clone().into()),
        "setMyCommands" => {
            state.commands = as_slice(&call.fields["commands"]).to_vec();
            Ok(true.into())
        }
        "deleteMessage" => {
            state.messages.remove(find_message(state, call, "delete")?);
            Ok(true.into())
        }
        "sendChatAction" => {
            get_chat_id(call)?;
            require(call.get_text("action") == "typing", "wrong parameter action in request").map(|()| true.into())
        }
        "answerCallbackQuery" => {
            require(call.get_text("callback_query_id").starts_with("press-"), "query ID is invalid")
                .map(|()| true.into())
        }
        "getFile" => {
            let id = call.get_text("file_id");
            let size = state.files.get(id).ok_or_else(|| build_bad_request("invalid file_id"))?.len();
            require(size <= 20 << 20, "file is too big")?;
            Ok(json!({ "file_id": id, "file_unique_id": id, "file_size": size, "file_path": format!("files/{id}") }))
        }
        _ => Err(build_error(404, "Not Found")),
    }
}

/// Deletes the updates below `offset`. An offset far past the newest id is ignored, and a negative one counts from the
/// end.
pub(super) fn confirm_updates(state: &mut TelegramState, offset: i64) {
    if offset < 0 {
        state.updates.drain(..state.updates.len().saturating_sub(offset.unsigned_abs() as usize));
    } else if (1..=state.newest_update_id + 10).contains(&offset) {
        state.offset = offset;
        while state.updates.pop_front_if(|update| get_update_id(update) < offset).is_some() {}
    }
}

pub(super) fn get_update_id(update: &Value) -> i64 {
    update["update_id"].as_i64().unwrap_or_default()
}

fn handle_upload(state: &mut TelegramState, call: &Call, field: &str, max_bytes: usize) -> ApiResult {
    require(call.file_field.as_deref() == Some(field), &format!("there is no {field} in the request"))?;
    let size = call.bytes.len();
    require(size > 0, "file must be non-empty")?;
    require(size <= max_bytes, "file is too big")?;
    validate_text(call, "caption", "caption_entities", 0..=1024)?;
    store_message(state, call)
}

fn store_message(state: &mut TelegramState, call: &Call) -> ApiResult {
    let rows = as_slice(&call.fields["reply_markup"]["inline_keyboard"]);
    let has_valid_data =
        |button: &Value| (1..=64).contains(&button["callback_data"].as_str().unwrap_or_default().len());
    require(rows.iter().flat_map(as_slice).all(has_valid_data), "BUTTON_DATA_INVALID")?;
    let sent = (get_chat_id(call)?, state.last_message_id + 1);
    state.last_message_id += 1;
    state.messages.push(sent);
    Ok(build_message(sent))
}

fn build_message((chat_id, id): (i64, i64)) -> Value {
    json!({ "message_id": id, "date": 1_790_000_001, "chat": { "id": chat_id, "type": "private" } })
}

fn find_message(state: &TelegramState, call: &Call, verb: &str) -> ApiResult<usize> {
    let key = (get_chat_id(call)?, call.get_integer("message_id").unwrap_or_default());
    let index = state.messages.iter().position(|sent| *sent == key);
    index.ok_or_else(|| build_bad_request(&format!("message to {verb} not found")))
}

fn get_chat_id(call: &Call) -> ApiResult<i64> {
    call.get_integer("chat_id").ok_or_else(|| build_bad_request("chat not found"))
}

fn validate_text(
    call: &Call,
    field: &str,
    entities_field: &str,
    units: std::ops::RangeInclusive<usize>,
) -> ApiResult<()> {
    let text: Vec<u16> = call.get_text(field).encode_utf16().collect();
    require(call.get_text(field).trim().len() >= *units.start(), "message text is empty")?;
    require(text.len() <= *units.end(), &format!("message {field} is too long"))?;
    for entity in as_slice(&call.fields[entities_field]) {
        let [offset, length] = ["offset", "length"].map(|name| entity[name].as_u64().unwrap_or_default() as usize);
        let is_in_bounds = text.get(offset..offset + length).is_some_and(|units| String::from_utf16(units).is_ok());
        require(is_in_bounds, "entity ends after the end of the text, or in the middle of a UTF-16 symbol")?;
        let is_valid_url = entity["url"].as_str().is_some_and(|url| url.contains("://") && url.contains('.'));
        require(entity["type"] != "text_link" || is_valid_url, "entity URL is invalid: Wrong HTTP URL")?;
    }
    Ok(())
}

fn as_slice(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn require(condition: bool, reason: &str) -> ApiResult<()> {
    if condition { Ok(()) } else { Err(build_bad_request(reason)) }
}

fn build_bad_request(reason: &str) -> FakeResponse {
    build_error(400, &format!("Bad Request: {reason}"))
}
