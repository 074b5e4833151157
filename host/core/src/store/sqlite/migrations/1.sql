-- Times are milliseconds since the Unix epoch.

-- One bot on one channel. Giving a channel another bot's token starts a new cursor and new duplicate keys.
CREATE TABLE accounts (
    id      INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,
    account TEXT NOT NULL,
    cursor  TEXT,
    UNIQUE (channel, account)
) STRICT;

-- Duplicate keys. They are apart from the inbox so that they can outlive a pruned item.
CREATE TABLE seen (
    account    INTEGER NOT NULL,
    message_id TEXT NOT NULL,
    at         INTEGER NOT NULL,
    PRIMARY KEY (account, message_id)
) STRICT, WITHOUT ROWID;

CREATE TABLE inbox (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    state       TEXT NOT NULL,
    channel     TEXT NOT NULL,
    message_id  TEXT NOT NULL,
    session     TEXT NOT NULL,
    received_at INTEGER NOT NULL,
    updated_at  INTEGER NOT NULL,
    attempts    INTEGER NOT NULL DEFAULT 0,
    note        TEXT NOT NULL DEFAULT '',
    task        TEXT, -- JSON: what a routed listener is to do with it. NULL if another listener admitted it.
    entry       TEXT NOT NULL -- JSON
) STRICT;

-- History is left out, so these stay small. A query must repeat an index's condition word for word to use it.
CREATE INDEX inbox_unfinished ON inbox (state, channel) WHERE state <> 'done';
CREATE UNIQUE INDEX inbox_quarantine ON inbox (channel, message_id) WHERE state = 'quarantined' AND message_id <> '';
-- A listener with one shared session does not pay for this one.
CREATE INDEX inbox_by_session ON inbox (session, state) WHERE task IS NOT NULL;
-- Admission from a channel pays for neither of these: one has finished items, the other the operator's input.
CREATE INDEX inbox_done ON inbox (channel) WHERE state = 'done';
CREATE INDEX inbox_local ON inbox (session, message_id) WHERE task = '"local"';

-- One row, which counts the operator's changes to the inbox. A listener reloads its queue when the count moves.
CREATE TABLE repairs (count INTEGER NOT NULL) STRICT;
INSERT INTO repairs VALUES (0);

CREATE TABLE sessions (
    id           TEXT PRIMARY KEY,
    title        TEXT NOT NULL DEFAULT '',
    -- The chat that owns it or, while `owned` is 0, the one that it is offered to.
    channel      TEXT,
    conversation TEXT,
    owned        INTEGER NOT NULL DEFAULT 0,
    trashed      INTEGER NOT NULL DEFAULT 0,
    -- How often it has been put in the trash. An upload that began under another count is dropped.
    trashings    INTEGER NOT NULL DEFAULT 0,
    created_at   INTEGER NOT NULL DEFAULT (CAST(unixepoch('subsec') * 1000 AS INTEGER)),
    active_at    INTEGER NOT NULL DEFAULT (CAST(unixepoch('subsec') * 1000 AS INTEGER)),
    -- The first transcript row of the current context. `summary` stands for those before it.
    keep_from    INTEGER NOT NULL DEFAULT 0,
    summary      TEXT
) STRICT;

CREATE INDEX sessions_by_activity ON sessions (trashed, active_at);
CREATE INDEX sessions_by_chat ON sessions (channel, conversation);

CREATE TRIGGER ownership_is_for_good BEFORE UPDATE OF channel, conversation, owned ON sessions WHEN old.owned
BEGIN
    SELECT raise(ABORT, 'a session never changes its owner');
END;

-- Where each chat's next message goes: always to a session that the chat owns.
CREATE TABLE chats (
    channel      TEXT NOT NULL,
    conversation TEXT NOT NULL,
    session      TEXT NOT NULL UNIQUE REFERENCES sessions ON DELETE CASCADE,
    PRIMARY KEY (channel, conversation)
) STRICT, WITHOUT ROWID;

CREATE TABLE transcript (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    id      INTEGER NOT NULL,
    turn    TEXT NOT NULL, -- JSON
    UNIQUE (session, id)
) STRICT;

-- A row is written as 'unknown' before the send leaves, so a crash needs no repair.
CREATE TABLE sends (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    item        INTEGER REFERENCES inbox ON DELETE CASCADE,
    run_id      TEXT NOT NULL,
    channel     TEXT NOT NULL,
    destination TEXT NOT NULL,
    action      TEXT NOT NULL,
    started_at  INTEGER NOT NULL,
    settled_at  INTEGER,
    outcome     TEXT NOT NULL DEFAULT 'unknown',
    message_ids TEXT NOT NULL DEFAULT '[]', -- JSON
    error       TEXT NOT NULL DEFAULT '',
    text        TEXT NOT NULL
) STRICT;

CREATE INDEX sends_by_item ON sends (item);
CREATE INDEX sends_by_channel ON sends (channel);
CREATE INDEX sends_unsent ON sends (outcome) WHERE outcome <> 'sent';

-- What a listener last said of each channel, for other processes to read.
CREATE TABLE channel_status (
    channel TEXT PRIMARY KEY,
    status  TEXT NOT NULL -- JSON
) STRICT, WITHOUT ROWID;

-- What an agent delivered to a built-in interface. It goes when the assistant row that asked for it does.
CREATE TABLE deliveries (
    sequence   INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    session    TEXT NOT NULL,
    anchor     INTEGER NOT NULL,
    position   INTEGER NOT NULL,
    run_id     TEXT NOT NULL,
    call_id    TEXT NOT NULL,
    tool_name  TEXT NOT NULL,
    channel    TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    format     TEXT NOT NULL,
    text       TEXT NOT NULL,
    FOREIGN KEY (session, anchor) REFERENCES transcript (session, id) ON DELETE CASCADE
) STRICT;

CREATE INDEX deliveries_in_order ON deliveries (session, anchor, position);

CREATE TABLE assets (
    delivery   INTEGER NOT NULL REFERENCES deliveries ON DELETE CASCADE,
    position   INTEGER NOT NULL,
    id         TEXT NOT NULL,
    filename   TEXT NOT NULL,
    media_type TEXT NOT NULL,
    bytes      BLOB NOT NULL,
    UNIQUE (delivery, position)
) STRICT;

-- The operator's files. One is staged until `message_id` binds it to an input.
CREATE TABLE uploads (
    id         TEXT NOT NULL UNIQUE,
    session    TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    message_id TEXT,
    staged_at  INTEGER NOT NULL,
    filename   TEXT NOT NULL,
    media_type TEXT NOT NULL,
    bytes      BLOB NOT NULL
) STRICT;

CREATE INDEX uploads_by_session ON uploads (session);
CREATE INDEX uploads_staged ON uploads (staged_at) WHERE message_id IS NULL;
