//! The backlog of webhook requests.

use rusqlite::{Connection, OptionalExtension, params};

use super::columns::{Count, Json};
use crate::{
    contract::{ChannelName, WebhookRequest},
    model::WebhookId,
    store::{Result, StoreError, WebhookBacklogLimits},
};

pub(super) fn store_webhook(
    connection: &Connection,
    channel: &ChannelName,
    request: &WebhookRequest,
    limits: WebhookBacklogLimits,
) -> Result<()> {
    let header_bytes: usize = request.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
    let size = (header_bytes + request.body.len()) as u64;
    let (Count(request_count), Count(total_bytes)) = connection
        .prepare_cached("SELECT count(*), coalesce(sum(size), 0) FROM webhook_backlog WHERE channel = ?1")?
        .query_row([channel], |row| row.try_into())?;
    if request_count >= limits.request_count || total_bytes + size > limits.total_bytes {
        return Err(StoreError::InboxFull);
    }
    let mut insert = connection.prepare_cached("INSERT INTO webhook_backlog VALUES (NULL, ?1, ?2, ?3, ?4)")?;
    insert.execute(params![channel, Count(size), Json(&request.headers), &request.body[..]])?;
    Ok(())
}

pub(super) fn peek_webhook(
    connection: &Connection,
    channel: &ChannelName,
) -> Result<Option<(WebhookId, WebhookRequest)>> {
    let mut select = connection
        .prepare_cached("SELECT id, headers, body FROM webhook_backlog WHERE channel = ?1 ORDER BY id LIMIT 1")?;
    let oldest = select.query_row([channel], |row| {
        let (id, Json(headers), body): (_, _, Vec<u8>) = row.try_into()?;
        Ok((id, WebhookRequest { headers, body: body.into() }))
    });
    Ok(oldest.optional()?)
}

pub(super) fn delete_webhook(connection: &Connection, id: WebhookId) -> Result<()> {
    connection.prepare_cached("DELETE FROM webhook_backlog WHERE id = ?1")?.execute([id])?;
    Ok(())
}
