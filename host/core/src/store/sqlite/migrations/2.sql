-- Leases. The file lock decides whether a host is alive, so neither table needs an expiry time.
CREATE TABLE host_leases (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    acquired_at INTEGER NOT NULL
) STRICT;

CREATE TABLE channel_leases (
    channel TEXT PRIMARY KEY,
    host    INTEGER NOT NULL REFERENCES host_leases ON DELETE CASCADE
) STRICT, WITHOUT ROWID;

-- Sessions. Before this schema, an operator's session had a generated id of 16 hexadecimal digits, and only a
-- listener with a shared session admitted items without a task.
ALTER TABLE sessions ADD COLUMN kind TEXT NOT NULL DEFAULT 'shared';
INSERT OR IGNORE INTO sessions (id) SELECT DISTINCT session FROM inbox WHERE session <> '';
UPDATE sessions SET kind = 'chat' WHERE owned;
UPDATE sessions SET kind = 'operator'
WHERE NOT owned AND length(id) = 16 AND id NOT GLOB '*[^0-9a-f]*'
    AND id NOT IN (SELECT session FROM inbox WHERE task IS NULL)
    AND NOT EXISTS (
        SELECT 1 FROM transcript WHERE session = sessions.id AND turn GLOB '{"user":*'
            AND substr(turn, 1, 200) NOT GLOB '{"user":[[]{"text":"*user operator *');

-- Inbox. A NULL task now means a chat's message.
ALTER TABLE inbox ADD COLUMN host INTEGER; -- The lease of the latest claim.
ALTER TABLE inbox ADD COLUMN due_at INTEGER; -- In the state 'unanswered', it schedules a resend.
ALTER TABLE inbox ADD COLUMN has_side_effects INTEGER NOT NULL DEFAULT 0;
ALTER TABLE inbox ADD COLUMN is_stopped INTEGER NOT NULL DEFAULT 0;
ALTER TABLE inbox ADD COLUMN failure_count INTEGER NOT NULL DEFAULT 0;
ALTER TABLE inbox ADD COLUMN crash_count INTEGER NOT NULL DEFAULT 0;
ALTER TABLE inbox ADD COLUMN draft_id TEXT; -- A draft's message, which the next claim deletes.
ALTER TABLE inbox ADD COLUMN resends_left INTEGER NOT NULL DEFAULT 0;
ALTER TABLE inbox ADD COLUMN notice TEXT NOT NULL DEFAULT 'none';
ALTER TABLE inbox ADD COLUMN undelivered TEXT; -- JSON
ALTER TABLE inbox ADD COLUMN stored_bytes INTEGER NOT NULL DEFAULT 0; -- Its share of `disk_usage`.
-- Schema 1 did not record whether a run had started a tool.
UPDATE inbox SET has_side_effects = 1 WHERE state <> 'done' AND state = 'running';

DROP INDEX inbox_by_session;
CREATE INDEX inbox_by_session ON inbox (session, state);
CREATE INDEX inbox_due_notices ON inbox (id) WHERE notice = 'due';
CREATE INDEX inbox_held ON inbox (channel, due_at) WHERE due_at IS NOT NULL AND attempts = 0;

-- Verified requests for a channel that was not open.
CREATE TABLE webhook_backlog (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    size    INTEGER NOT NULL,
    headers TEXT NOT NULL, -- JSON
    body    BLOB NOT NULL
) STRICT;

CREATE INDEX webhook_backlog_by_channel ON webhook_backlog (channel, id, size);

CREATE TABLE approvals (
    id       TEXT NOT NULL UNIQUE,
    item     INTEGER NOT NULL REFERENCES inbox ON DELETE CASCADE,
    chat     TEXT, -- JSON: the chat that may decide.
    decision INTEGER,
    approval TEXT NOT NULL -- JSON
) STRICT;

CREATE INDEX approvals_by_item ON approvals (item);

-- Transcripts
ALTER TABLE transcript ADD COLUMN provider_state TEXT; -- JSON that is opaque to the host.
ALTER TABLE transcript ADD COLUMN warnings TEXT; -- A JSON array of strings.
ALTER TABLE transcript ADD COLUMN created_at INTEGER; -- NULL for a row of schema 1.
ALTER TABLE transcript ADD COLUMN channel TEXT; -- The channel whose `disk_usage` includes the row and its files.
ALTER TABLE transcript ADD COLUMN stored_bytes INTEGER NOT NULL DEFAULT 0;

-- The bytes that count toward each channel's quota. Rows of schema 1 do not, so an upgrade stops no channel.
CREATE TABLE disk_usage (
    channel TEXT PRIMARY KEY,
    bytes   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TRIGGER release_item_bytes AFTER DELETE ON inbox WHEN old.stored_bytes
BEGIN UPDATE disk_usage SET bytes = bytes - old.stored_bytes WHERE channel = old.channel; END;

CREATE TRIGGER release_row_bytes AFTER DELETE ON transcript WHEN old.stored_bytes
BEGIN UPDATE disk_usage SET bytes = bytes - old.stored_bytes WHERE channel = old.channel; END;

-- One row for each run or compaction that reported token usage. Pruning the inbox item keeps it, like the transcript.
CREATE TABLE run_usage (
    session             TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    last_row            INTEGER NOT NULL,
    run_id              TEXT NOT NULL,
    item                INTEGER,
    input_tokens        INTEGER NOT NULL,
    output_tokens       INTEGER NOT NULL,
    cached_input_tokens INTEGER NOT NULL
) STRICT;

CREATE INDEX run_usage_by_session ON run_usage (session, last_row);

-- One row, with counters that never decrease.
CREATE TABLE total_usage (
    input_tokens        INTEGER NOT NULL,
    output_tokens       INTEGER NOT NULL,
    cached_input_tokens INTEGER NOT NULL
) STRICT;
INSERT INTO total_usage VALUES (0, 0, 0);

-- One row, which a running host rewrites for other processes to read.
CREATE TABLE host_conditions (conditions TEXT NOT NULL) STRICT;
INSERT INTO host_conditions VALUES ('{"problems": {}, "agent_conditions": {}}');

-- File content, by its SHA-256 digest. A trigger deletes a blob with its last reference.
CREATE TABLE blobs (
    id    TEXT NOT NULL UNIQUE,
    bytes BLOB NOT NULL
) STRICT;

CREATE TABLE transcript_files (
    session  TEXT NOT NULL,
    row_id   INTEGER NOT NULL,
    position INTEGER NOT NULL,
    blob     TEXT NOT NULL,
    size     INTEGER NOT NULL,
    PRIMARY KEY (session, row_id, position),
    FOREIGN KEY (session, row_id) REFERENCES transcript (session, id) ON DELETE CASCADE
) STRICT, WITHOUT ROWID;

CREATE TABLE undelivered_files (
    item INTEGER NOT NULL REFERENCES inbox ON DELETE CASCADE,
    blob TEXT NOT NULL,
    PRIMARY KEY (item, blob)
) STRICT, WITHOUT ROWID;

-- The migration's Rust half fills these columns, and then drops `bytes`.
ALTER TABLE assets ADD COLUMN blob TEXT NOT NULL DEFAULT '';
ALTER TABLE assets ADD COLUMN size INTEGER NOT NULL DEFAULT 0;
ALTER TABLE uploads ADD COLUMN blob TEXT NOT NULL DEFAULT '';
ALTER TABLE uploads ADD COLUMN size INTEGER NOT NULL DEFAULT 0;

CREATE INDEX transcript_files_by_blob ON transcript_files (blob);
CREATE INDEX undelivered_files_by_blob ON undelivered_files (blob);
CREATE INDEX assets_by_blob ON assets (blob);
CREATE INDEX uploads_by_blob ON uploads (blob);

CREATE VIEW blob_references AS
    SELECT blob FROM transcript_files UNION ALL SELECT blob FROM undelivered_files
    UNION ALL SELECT blob FROM assets UNION ALL SELECT blob FROM uploads;

CREATE TRIGGER release_transcript_blob AFTER DELETE ON transcript_files
WHEN NOT EXISTS (SELECT 1 FROM blob_references WHERE blob = old.blob)
BEGIN DELETE FROM blobs WHERE id = old.blob; END;

CREATE TRIGGER release_undelivered_blob AFTER DELETE ON undelivered_files
WHEN NOT EXISTS (SELECT 1 FROM blob_references WHERE blob = old.blob)
BEGIN DELETE FROM blobs WHERE id = old.blob; END;

CREATE TRIGGER release_asset_blob AFTER DELETE ON assets
WHEN NOT EXISTS (SELECT 1 FROM blob_references WHERE blob = old.blob)
BEGIN DELETE FROM blobs WHERE id = old.blob; END;

CREATE TRIGGER release_upload_blob AFTER DELETE ON uploads
WHEN NOT EXISTS (SELECT 1 FROM blob_references WHERE blob = old.blob)
BEGIN DELETE FROM blobs WHERE id = old.blob; END;

-- Senders. The states 'allowed' and 'paired' admit a sender, and 'denied' records a denied message.
CREATE TABLE senders (
    channel      TEXT NOT NULL,
    connector    TEXT NOT NULL,
    id           TEXT NOT NULL,
    name         TEXT NOT NULL,
    conversation TEXT NOT NULL,
    state        TEXT NOT NULL,
    updated_at   INTEGER NOT NULL,
    UNIQUE (channel, connector, id)
) STRICT;

-- One row, which counts the admissions and revocations. A host reloads its admitted senders when the count changes.
CREATE TABLE sender_revision (revision INTEGER NOT NULL) STRICT;
INSERT INTO sender_revision VALUES (0);

CREATE TABLE pairing_codes (
    digest     TEXT PRIMARY KEY,
    channel    TEXT NOT NULL,
    connector  TEXT NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
