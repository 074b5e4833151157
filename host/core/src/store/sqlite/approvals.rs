//! Pending approvals.

use rusqlite::{Connection, OptionalExtension, params};

use super::{claims, columns::Json};
use crate::{
    model::{Approval, Chat},
    store::{ClaimToken, Result},
};

pub(super) fn create_approval(connection: &Connection, claim: &ClaimToken, approval: &Approval) -> Result<()> {
    claims::require_claim(connection, claim)?;
    let mut insert = connection.prepare_cached("INSERT INTO approvals VALUES (?1, ?2, ?3, NULL, ?4)")?;
    insert.execute(params![approval.id, claim.item, approval.chat.as_ref().map(Json), Json(approval)])?;
    Ok(())
}

pub(super) fn list_approvals(connection: &Connection) -> Result<Vec<Approval>> {
    let mut select =
        connection.prepare_cached("SELECT approval FROM approvals WHERE decision IS NULL ORDER BY rowid")?;
    Ok(select.query_map([], |row| row.get(0).map(|Json(approval)| approval))?.collect::<Result<_, _>>()?)
}

pub(super) fn decide_approval(connection: &Connection, id: &str, chat: Option<Chat>, allow: bool) -> Result<bool> {
    let mut update = connection.prepare_cached(
        "UPDATE approvals SET decision = ?3 WHERE id = ?1 AND decision IS NULL AND (?2 IS NULL OR chat = ?2)",
    )?;
    Ok(update.execute(params![id, chat.map(Json), allow])? > 0)
}

pub(super) fn is_approval_decided(connection: &Connection, id: &str) -> Result<bool> {
    Ok(connection.prepare_cached("SELECT 1 FROM approvals WHERE id = ?1 AND decision IS NOT NULL")?.exists([id])?)
}

pub(super) fn take_approval(connection: &Connection, id: &str) -> Result<Option<bool>> {
    let mut delete = connection.prepare_cached("DELETE FROM approvals WHERE id = ?1 RETURNING decision")?;
    Ok(delete.query_row([id], |row| row.get(0)).optional()?.flatten())
}
