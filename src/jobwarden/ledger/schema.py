"""The tables. A released migration never changes: add one to the end. `user_version` counts those applied."""

from jobwarden.model.action import ENDINGS

APPLICATION_ID = 0x4A574C47  # "JWLG"
STILL_LIVE = 1e18  # `runs.ended` of a live run, so that one index serves "since"
LONG_RUN = 86400  # seconds
IS_LONG = f"ended - started > {LONG_RUN}"  # as the index `runs_long` has it
UNCHARGED_MARK = "uncharged_to"  # the id of the newest run that may lack its `charges`
IS_AN_ENDING = f"kind IN {tuple(kind.value for kind in ENDINGS)}"
# A signal also ends a run, if the job exits in its time to save or just after, and does not requeue itself.
ENDS_A_RUN = (
    f"({IS_AN_ENDING} OR kind = 'signal' AND EXISTS (SELECT 1 FROM runs AS signalled WHERE signalled.id = run_id"
    " AND state NOT IN ('REQUEUED', 'TIMEOUT') AND ended <= json_extract(action, '$.verdict.deadline') + 60))"
)

# Columns of `actions`, as they follow from the others.
_ACTION_USER = "json_extract(action, '$.user')"
_ACTION_ACCOUNT = "(SELECT account FROM runs WHERE runs.id = run_id)"
_ACTION_RULE = "json_extract(action, '$.verdict.rule')"

MIGRATIONS = (
    """
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        jobid TEXT NOT NULL,
        raw_id TEXT NOT NULL,
        array TEXT,
        run INTEGER NOT NULL,
        user TEXT NOT NULL,
        account TEXT NOT NULL,
        partition TEXT NOT NULL,
        state TEXT NOT NULL,
        started REAL NOT NULL,
        ended REAL NOT NULL,
        saved REAL NOT NULL,
        saved_tick REAL NOT NULL,
        cpu_utilization REAL,
        gpu_utilization REAL,
        cpu_hours REAL,
        gpu_hours REAL,
        wasted_cpu_hours REAL,
        wasted_gpu_hours REAL,
        job BLOB NOT NULL
    );
    CREATE INDEX runs_by_jobid ON runs (jobid);
    CREATE INDEX runs_by_raw_id ON runs (raw_id);
    CREATE INDEX runs_by_array ON runs (array) WHERE array IS NOT NULL;
    CREATE INDEX runs_by_end ON runs (ended);
    CREATE INDEX runs_by_user ON runs (user, ended);
    CREATE INDEX runs_by_account ON runs (account, ended);

    CREATE TABLE usages (
        run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        usage BLOB NOT NULL
    );
    CREATE TABLE cases (
        run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        judged REAL NOT NULL,
        verdicts BLOB NOT NULL,
        memory BLOB NOT NULL
    );

    CREATE TABLE actions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        run_id INTEGER,
        at REAL NOT NULL,
        tick REAL NOT NULL,
        kind TEXT NOT NULL,
        outcome TEXT NOT NULL,
        untold INTEGER NOT NULL DEFAULT 0,
        action TEXT NOT NULL
    );
    CREATE INDEX actions_by_run ON actions (run_id);
    CREATE INDEX actions_by_time ON actions (at);
    CREATE INDEX actions_intended ON actions (id) WHERE outcome = 'intended';
    CREATE INDEX actions_untold ON actions (id) WHERE untold;

    CREATE TABLE cycles (
        id INTEGER PRIMARY KEY,
        tick REAL NOT NULL,
        wall REAL NOT NULL,
        frame BLOB NOT NULL
    );
    CREATE INDEX cycles_by_tick ON cycles (tick, wall);

    CREATE TABLE marks (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    """,
    f"""
    ALTER TABLE cases ADD COLUMN progress BLOB;
    CREATE INDEX runs_by_start ON runs (raw_id, started);

    CREATE TABLE unrecorded (
        run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        due REAL NOT NULL,
        announced INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX unrecorded_by_due ON unrecorded (due);
    INSERT INTO unrecorded (run_id, due) SELECT id, 0 FROM runs WHERE ended = {STILL_LIVE};

    CREATE TABLE outbox (
        name TEXT PRIMARY KEY,
        kind TEXT NOT NULL,
        at REAL NOT NULL,
        user TEXT,
        run_id INTEGER,
        action_id INTEGER
    );
    INSERT INTO outbox SELECT 'action:' || id, kind, at, json_extract(action, '$.user'), run_id, id
        FROM actions WHERE untold;
    INSERT INTO outbox SELECT substr(name, 8), json_extract(value, '$.kind'), json_extract(value, '$.at'),
        nullif(json_extract(value, '$.user'), ''), nullif(json_extract(value, '$.run_id'), 0), NULL
        FROM marks WHERE name LIKE 'outbox:%';
    DELETE FROM marks WHERE name LIKE 'outbox:%';
    UPDATE actions SET untold = 0 WHERE untold;
    DROP INDEX actions_untold;

    UPDATE actions SET action = json_set(action, '$.request',
        CASE json_extract(action, '$.detail') WHEN 'the scheduler took the request' THEN 'accepted' ELSE 'refused' END)
        WHERE outcome = 'intended' AND kind = 'cancel' AND json_extract(action, '$.detail') != '';
    """,
    f"""
    CREATE INDEX runs_long ON runs (ended, started) WHERE {IS_LONG};
    CREATE TABLE charges (
        run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        energy_kwh REAL,
        gpu_models TEXT,
        spread BLOB
    );
    INSERT INTO marks SELECT '{UNCHARGED_MARK}', id FROM runs ORDER BY id DESC LIMIT 1;

    ALTER TABLE actions ADD COLUMN user TEXT;
    ALTER TABLE actions ADD COLUMN account TEXT;
    ALTER TABLE actions ADD COLUMN rule TEXT;
    UPDATE actions SET user = {_ACTION_USER}, account = {_ACTION_ACCOUNT}, rule = {_ACTION_RULE};
    CREATE INDEX actions_by_user ON actions (user, at);
    CREATE INDEX actions_by_account ON actions (account, at);
    """,
    """
    ALTER TABLE runs ADD COLUMN hung_gpu_hours REAL;
    CREATE TABLE hangs (
        run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        status TEXT NOT NULL,
        since REAL NOT NULL,
        until REAL NOT NULL,
        elapsed REAL NOT NULL,
        seconds REAL NOT NULL,
        gpu_seconds REAL NOT NULL,
        evidence TEXT NOT NULL,
        mail TEXT
    );
    CREATE INDEX hangs_by_end ON hangs (until);
    CREATE TABLE suspects (
        run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        at REAL NOT NULL,
        evidence TEXT NOT NULL
    );
    """,
)

# For each migration after the first: views that stand in for it, so that a reader can use a ledger that no evaluator
# has migrated yet, such as a backup.
STAND_INS = (
    """
    CREATE TEMP VIEW cases AS SELECT *, NULL AS progress FROM main.cases;
    CREATE TEMP VIEW unrecorded AS SELECT NULL AS run_id WHERE 0;
    """,
    f"""
    CREATE TEMP VIEW charges AS SELECT NULL AS run_id, NULL AS energy_kwh, NULL AS gpu_models, NULL AS spread WHERE 0;
    CREATE TEMP VIEW actions AS
        SELECT *, {_ACTION_USER} AS user, {_ACTION_ACCOUNT} AS account, {_ACTION_RULE} AS rule FROM main.actions;
    """,
    """
    CREATE TEMP VIEW runs AS SELECT *, NULL AS hung_gpu_hours FROM main.runs;
    CREATE TEMP VIEW hangs (run_id, status, since, until, elapsed, seconds, gpu_seconds, evidence, mail)
        AS SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL WHERE 0;
    CREATE TEMP VIEW suspects AS SELECT NULL AS run_id, NULL AS at, NULL AS evidence WHERE 0;
    """,
)
