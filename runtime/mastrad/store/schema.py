"""The database's format, and the steps that bring an older one up to it."""

import sqlite3
from pathlib import Path

from mastrad.core.errors import MastradError
from mastrad.core.text import search_terms

# A database's `user_version` counts the steps that it has taken. A released step never changes.
MIGRATIONS = [
    """
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY,  -- orders runs, and the turns of a thread
        run_id TEXT NOT NULL UNIQUE,
        agent TEXT NOT NULL,
        resource TEXT,
        thread TEXT,
        owner TEXT NOT NULL,
        status TEXT NOT NULL,
        detached INTEGER NOT NULL,
        recoveries INTEGER NOT NULL DEFAULT 0,
        indexed INTEGER NOT NULL DEFAULT 0,  -- for recall
        seq INTEGER NOT NULL DEFAULT 0,  -- of the last event, as of the last start or ending
        started_at REAL NOT NULL,
        finished_at REAL,
        wake_at REAL,  -- of a workflow that sleeps
        request BLOB,  -- context and options, only while the run can go on
        result BLOB  -- null while it runs, and after a crash
    );
    CREATE INDEX unfinished ON runs (status)
        WHERE status = 'running' OR status = 'suspended' OR status = 'interrupted';
    CREATE INDEX sleepers ON runs (wake_at) WHERE wake_at IS NOT NULL;
    CREATE INDEX turns ON runs (thread) WHERE thread IS NOT NULL;
    CREATE INDEX open_turns ON runs (thread) WHERE thread IS NOT NULL AND request IS NOT NULL;
    CREATE INDEX expiring ON runs (finished_at) WHERE thread IS NULL AND finished_at IS NOT NULL;
    CREATE INDEX unindexed ON runs (resource, agent)
        WHERE thread IS NOT NULL AND resource IS NOT NULL AND indexed = 0;

    CREATE TABLE journal (
        id INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL,
        seq INTEGER NOT NULL,
        job TEXT NOT NULL,
        agent TEXT NOT NULL,
        at REAL NOT NULL,
        type TEXT NOT NULL,
        body BLOB NOT NULL,
        marks BLOB  -- of a reply: where its text was cut into deltas
    );
    CREATE INDEX journal_of_run ON journal (run_id);

    CREATE TABLE scores (
        id INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL REFERENCES runs (run_id) ON DELETE CASCADE,
        agent TEXT NOT NULL,
        scorer TEXT NOT NULL,
        score REAL,
        reason TEXT,
        error TEXT,
        at REAL NOT NULL
    );
    CREATE INDEX scores_of_run ON scores (run_id);

    CREATE TABLE threads (
        id INTEGER PRIMARY KEY,
        thread TEXT NOT NULL UNIQUE,
        agent TEXT NOT NULL,
        resource TEXT,
        created_at REAL NOT NULL,
        title TEXT,
        metadata BLOB
    );
    CREATE INDEX threads_of_resource ON threads (resource);

    CREATE TABLE notes (
        scope TEXT NOT NULL,  -- 'resource' or 'thread'
        name TEXT NOT NULL,
        agent TEXT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (scope, name, agent)
    );

    CREATE TABLE passages (
        id INTEGER PRIMARY KEY,
        shelf TEXT NOT NULL,  -- one word that stands for an agent and a resource
        thread TEXT NOT NULL,
        turn INTEGER NOT NULL,
        at REAL NOT NULL,
        text TEXT NOT NULL,
        embedder TEXT,
        vector BLOB
    );
    CREATE INDEX passages_on_shelf ON passages (shelf, embedder);
    CREATE INDEX passages_of_thread ON passages (thread);
    CREATE VIRTUAL TABLE passage_words USING fts5 (
        shelf, text, content = passages, content_rowid = id, tokenize = porter
    );

    CREATE TABLE agents (
        id TEXT NOT NULL,
        version INTEGER NOT NULL,
        saved_at REAL NOT NULL,
        body BLOB NOT NULL,
        PRIMARY KEY (id, version)
    );

    CREATE TABLE schedules (
        id TEXT PRIMARY KEY,
        paused INTEGER NOT NULL DEFAULT 0,
        rule TEXT,
        since REAL NOT NULL DEFAULT 0,
        last_at REAL,
        last_run_id TEXT,
        error TEXT
    );

    CREATE TABLE workspaces (
        id TEXT PRIMARY KEY,
        body BLOB NOT NULL,
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL
    )
    """,
    """
    ALTER TABLE runs ADD epoch INTEGER NOT NULL DEFAULT 1;  -- goes up at each claim and release
    ALTER TABLE runs ADD turn INTEGER;  -- its number in its thread
    ALTER TABLE runs ADD spent BLOB;  -- tokens and cost, while it has no result
    UPDATE runs SET turn = id WHERE thread IS NOT NULL;
    DROP INDEX unfinished;
    DROP INDEX turns;
    DROP INDEX open_turns;
    CREATE UNIQUE INDEX turns ON runs (thread, turn) WHERE thread IS NOT NULL;
    CREATE INDEX open_turns ON runs (thread, turn) WHERE thread IS NOT NULL AND request IS NOT NULL;
    CREATE INDEX recoverable ON runs (status, detached) WHERE status = 'interrupted';
    CREATE INDEX runs_by_status ON runs (status);
    CREATE INDEX runs_of_agent ON runs (agent);
    CREATE INDEX runs_of_resource ON runs (resource) WHERE resource IS NOT NULL;

    ALTER TABLE journal ADD n INTEGER;  -- orders a run's entries
    UPDATE journal SET n = id;
    DROP INDEX journal_of_run;
    CREATE UNIQUE INDEX journal_of_run ON journal (run_id, n);

    ALTER TABLE threads ADD head INTEGER NOT NULL DEFAULT 0;  -- its last turn
    ALTER TABLE threads ADD updated_at REAL;
    ALTER TABLE threads ADD deleted_by TEXT;  -- the owner that is deleting it
    UPDATE threads SET updated_at = created_at;
    UPDATE threads SET (head, updated_at) =
        (SELECT turn, started_at FROM runs WHERE thread = threads.thread ORDER BY turn DESC LIMIT 1)
        WHERE thread IN (SELECT thread FROM runs);
    CREATE INDEX half_deleted ON threads (deleted_by) WHERE deleted_by IS NOT NULL;

    INSERT INTO passage_words (passage_words, rank) VALUES ('usermerge', 2);  -- see `_merge`

    CREATE TABLE signals (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        run_id TEXT NOT NULL REFERENCES runs (run_id) ON DELETE CASCADE,
        type TEXT NOT NULL,
        answers INTEGER,
        entry_type TEXT,
        entry BLOB
    );
    CREATE INDEX signals_of_run ON signals (run_id);

    CREATE TABLE relayed (
        run_id TEXT NOT NULL REFERENCES runs (run_id) ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        events BLOB NOT NULL
    );
    CREATE INDEX relayed_of_run ON relayed (run_id, seq);

    CREATE TABLE pending_scores (
        run_id TEXT NOT NULL REFERENCES runs (run_id) ON DELETE CASCADE,
        job TEXT NOT NULL,
        scorer TEXT NOT NULL,
        address TEXT NOT NULL,
        body BLOB NOT NULL,
        tries INTEGER NOT NULL,
        owner TEXT NOT NULL,
        PRIMARY KEY (run_id, job, scorer)
    )
    """,
    """
    ALTER TABLE runs ADD in_history BOOLEAN NOT NULL DEFAULT TRUE;  -- later turns read it
    CREATE UNIQUE INDEX history ON runs (thread, turn) WHERE thread IS NOT NULL AND in_history;

    CREATE TABLE replacements (  -- what later prompts hold in place of a journal's entry
        run_id TEXT NOT NULL REFERENCES runs (run_id) ON DELETE CASCADE,
        n INTEGER NOT NULL,
        since INTEGER NOT NULL,  -- the turn that made it
        refused BOOLEAN NOT NULL,  -- a provider refused the entry's text
        body BLOB NOT NULL,
        PRIMARY KEY (run_id, n)
    );

    ALTER TABLE passages ADD original TEXT;  -- if `text` has been rewritten for the word index
    UPDATE passages SET original = text WHERE search_terms(text) != text;
    INSERT INTO passage_words (passage_words, rowid, shelf, text)
        SELECT 'delete', id, shelf, text FROM passages WHERE original IS NOT NULL;
    UPDATE passages SET text = search_terms(original) WHERE original IS NOT NULL;
    INSERT INTO passage_words (rowid, shelf, text)
        SELECT id, shelf, text FROM passages WHERE original IS NOT NULL
    """,
]


def migrate(connection: sqlite3.Connection, version: int) -> None:
    connection.create_function("search_terms", 1, search_terms)
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for step in MIGRATIONS[version:]:
            for statement in step.split(";"):
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def version_of(connection: sqlite3.Connection, path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise MastradError(
            "store_too_new",
            f"{path} has format {version}, and this mastrad reads up to {len(MIGRATIONS)}. "
            "Upgrade mastrad.",
        )
    return version
