//! Token usage: one row for each run, and cumulative totals.

use std::ops::Range;

use rusqlite::{Connection, params};

use super::columns::Count;
use crate::{
    model::{ItemId, RowId, RunId, RunUsage, SessionId, TokenUsage},
    store::Result,
};

/// Call this after the run's transcript rows are written, since it records the id of the last one.
pub(super) fn insert_usage(
    connection: &Connection,
    session: &SessionId,
    run_id: &RunId,
    item: Option<ItemId>,
    tokens: TokenUsage,
) -> Result<()> {
    connection.prepare_cached("INSERT OR IGNORE INTO sessions (id) VALUES (?1)")?.execute([session])?;
    let [input, output, cached] = to_columns(tokens);
    connection
        .prepare_cached(
            "INSERT INTO run_usage
             SELECT ?1, coalesce(max(id), 0), ?2, ?3, ?4, ?5, ?6 FROM transcript WHERE session = ?1",
        )?
        .execute(params![session, run_id, item, input, output, cached])?;

    let mut total = get_total_usage(connection)?;
    total += tokens;
    connection
        .prepare_cached("UPDATE total_usage SET input_tokens = ?1, output_tokens = ?2, cached_input_tokens = ?3")?
        .execute(to_columns(total))?;
    Ok(())
}

pub(super) fn get_total_usage(connection: &Connection) -> Result<TokenUsage> {
    Ok(connection.prepare_cached("SELECT * FROM total_usage")?.query_row([], read_tokens)?)
}

/// Lists the session's runs whose `last_row` is in `rows`, oldest first.
pub(super) fn list_usage(connection: &Connection, session: &SessionId, rows: Range<RowId>) -> Result<Vec<RunUsage>> {
    let mut select = connection.prepare_cached(
        "SELECT * FROM run_usage WHERE session = ?1 AND last_row >= ?2 AND last_row < ?3 ORDER BY last_row, rowid",
    )?;
    let runs = select.query_map(params![session, rows.start, rows.end], |row| {
        Ok(RunUsage {
            run_id: row.get("run_id")?,
            item: row.get("item")?,
            last_row: row.get("last_row")?,
            tokens: read_tokens(row)?,
        })
    })?;
    Ok(runs.collect::<Result<_, _>>()?)
}

fn to_columns(tokens: TokenUsage) -> [Count; 3] {
    [tokens.input_tokens, tokens.output_tokens, tokens.cached_input_tokens].map(Count)
}

fn read_tokens(row: &rusqlite::Row<'_>) -> rusqlite::Result<TokenUsage> {
    let read_count = |column: &str| row.get(column).map(|Count(count)| count);
    Ok(TokenUsage {
        input_tokens: read_count("input_tokens")?,
        output_tokens: read_count("output_tokens")?,
        cached_input_tokens: read_count("cached_input_tokens")?,
    })
}
