"""Enlarges a database that `chanbox serve` has created, by copying the rows of one real turn."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

ROWS_PER_TURN = 4
TURNS_IN_CONTEXT = 10
FIRST_CHAT = 1_000_000
INBOX_COLUMNS = "state, channel, message_id, session, received_at, updated_at, attempts, note, task, entry"


@dataclass(frozen=True)
class DatabaseSize:
    item_count: int
    turn_count: int
    session_count: int


def build_series(count: str) -> str:
    return f"WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count})"


# The operator's session has no owner. It gets `turn_count` turns, each with an item and a delivery.
LONG_SESSION_SQL = [
    f"""{build_series(":turn_count")} INSERT OR IGNORE INTO transcript (session, id, turn)
        SELECT session, id + n * {ROWS_PER_TURN}, turn FROM numbers CROSS JOIN first_turn""",
    f"""{build_series(":turn_count")} INSERT INTO deliveries
        SELECT NULL, n, :operator_session, 2 + n * {ROWS_PER_TURN}, 0, 'run', 'call', 'channel_send', 'builtin.web',
            0, 'plain', 'a reply of a few words' FROM numbers""",
    f"""{build_series(":turn_count")} INSERT INTO inbox ({INBOX_COLUMNS})
        SELECT state, channel, 'old ' || n, session, received_at, updated_at, attempts, note, task, entry
        FROM (SELECT * FROM inbox WHERE session = :operator_session LIMIT 1) CROSS JOIN numbers""",
]

# Each session is owned by a chat, and has one turn. The ids are sequential, because random index inserts take minutes.
SESSIONS_SQL = [
    f"""{build_series(":session_count")}
        INSERT INTO sessions (id, kind, channel, conversation, owned, created_at, active_at)
        SELECT printf('%016x', n), 'chat', 'telegram', {FIRST_CHAT} + n, 1, n, n FROM numbers""",
    "INSERT OR IGNORE INTO chats SELECT channel, conversation, id FROM sessions WHERE owned",
    """INSERT OR IGNORE INTO transcript (session, id, turn)
        SELECT chats.session, id, turn FROM chats CROSS JOIN first_turn""",
]

# Each item has its deduplication key, one in ten has a send, and one in a thousand has failed.
ITEMS_SQL = [
    f"""{build_series(":item_count")} INSERT INTO inbox ({INBOX_COLUMNS})
        SELECT iif(n % 1000 = 0, 'failed', 'done'), 'telegram', 100000000 + n,
            printf('%016x', n * :session_count / :item_count), 0, 0, 1, '', '"chat"',
            '{{"message":{{"id":"1","conversation_id":"1","sender_id":"1","text":"hello"}}}}' FROM numbers""",
    f"""{build_series(":item_count")} INSERT INTO seen
        SELECT (SELECT id FROM accounts WHERE channel = 'telegram'), 100000000 + n, 0 FROM numbers""",
    f"""{build_series(":item_count / 10")}
        INSERT INTO sends (item, run_id, channel, destination, action, started_at, outcome, text)
        SELECT 1 + n * 10, 'run', 'telegram', '1', '', 0, iif(n % 1000 = 0, 'unknown', 'sent'), 'hello' FROM numbers""",
]

# Simulates a compaction, so that model requests are the same at every database size.
COMPACTION_SQL = f"""UPDATE sessions
    SET summary = 'notes', keep_from = 1 + (:turn_count - {TURNS_IN_CONTEXT}) * {ROWS_PER_TURN}
    WHERE id = :operator_session"""


def seed_database(database_path: Path, operator_session: str, size: DatabaseSize) -> None:
    """`operator_session` is the id of an unowned session that has exactly one turn."""
    parameters = vars(size) | {"operator_session": operator_session}
    with closing(sqlite3.connect(database_path)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -200000")
        connection.execute(
            "CREATE TEMP TABLE first_turn AS SELECT * FROM transcript WHERE session = :operator_session", parameters
        )
        assert connection.execute("SELECT count(*) FROM first_turn").fetchone() == (ROWS_PER_TURN,)
        connection.execute("BEGIN")
        for statement in [*LONG_SESSION_SQL, COMPACTION_SQL, *SESSIONS_SQL, *ITEMS_SQL]:
            connection.execute(statement, parameters)
        connection.commit()
