//! Conversions between the host's types and SQLite's.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rusqlite::{
    ErrorCode, ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use serde::{
    Serialize,
    de::{DeserializeOwned, value::StrDeserializer},
};

use crate::{
    contract::{ChannelName, Format, Outcome},
    model::{
        AccountId, BlobId, HostId, ItemId, ItemState, RowId, RunId, SendId, SenderState, SessionGeneration, SessionId,
        SessionKind, WebhookId,
    },
    store::{NoticeState, StoreError},
    util::MAX_RETRY_AFTER,
};

/// A value that is stored as JSON text.
pub(super) struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        serde_json::to_string(&self.0).map_err(wrap_conversion_error)?.to_sql(to)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

/// Reads a JSON column in which NULL stands for the default value.
pub(super) fn read_json_or_default<T: DeserializeOwned + Default>(
    row: &rusqlite::Row<'_>,
    column: &str,
) -> rusqlite::Result<T> {
    Ok(row.get::<_, Option<Json<T>>>(column)?.map(|Json(value)| value).unwrap_or_default())
}

/// A time that is stored as milliseconds since the Unix epoch.
#[derive(Clone, Copy)]
pub(super) struct Timestamp(pub SystemTime);

impl Timestamp {
    pub fn now() -> Self {
        Self(SystemTime::now())
    }

    pub fn before_now(age: Duration) -> Self {
        Self(SystemTime::now().checked_sub(age).unwrap_or(UNIX_EPOCH))
    }

    pub fn after_now(delay: Duration) -> Self {
        Self(SystemTime::now() + delay.min(MAX_RETRY_AFTER))
    }
}

impl ToSql for Timestamp {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        (self.0.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64).to_sql(to)
    }
}

impl FromSql for Timestamp {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(Self(UNIX_EPOCH + Duration::from_millis(value.as_i64()?.unsigned_abs())))
    }
}

/// A count or a size. One beyond SQLite's range is clamped, so that it cannot make a write fail.
pub(super) struct Count(pub u64);

impl ToSql for Count {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        i64::try_from(self.0).unwrap_or(i64::MAX).to_sql(to)
    }
}

impl FromSql for Count {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(Self(value.as_i64()?.unsigned_abs()))
    }
}

/// Stores each type as the string that it serializes to.
macro_rules! impl_string_columns {
    ($($type:ty),*) => {$(
        impl ToSql for $type {
            fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
                let text = serde_json::to_value(self).and_then(serde_json::from_value::<String>);
                text.map_err(wrap_conversion_error)?.to_sql(to)
            }
        }

        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                serde::Deserialize::deserialize(StrDeserializer::<serde_json::Error>::new(value.as_str()?))
                    .map_err(FromSqlError::other)
            }
        }
    )*};
}

macro_rules! impl_integer_columns {
    ($($type:ty),*) => {$(
        impl ToSql for $type {
            fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
                self.0.to_sql(to)
            }
        }

        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_i64().map(Self)
            }
        }
    )*};
}

impl_string_columns!(
    BlobId,
    ChannelName,
    Format,
    ItemState,
    NoticeState,
    Outcome,
    RunId,
    SenderState,
    SessionId,
    SessionKind
);
impl_integer_columns!(AccountId, HostId, ItemId, RowId, SendId, SessionGeneration, WebhookId);

fn wrap_conversion_error(error: serde_json::Error) -> rusqlite::Error {
    rusqlite::Error::ToSqlConversionFailure(error.into())
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            _ => Self::Database(Arc::new(error)),
        }
    }
}
