-- States, outcomes, streams and roles are stored as their codes, and times as milliseconds since 1970.
-- A column named `record` holds one record of the model as JSON.

CREATE TABLE counters (
    job INTEGER NOT NULL,
    node INTEGER NOT NULL,
    assignment INTEGER NOT NULL,
    machine INTEGER NOT NULL
) STRICT;
INSERT INTO counters VALUES (0, 0, 0, 0);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    submitted INTEGER NOT NULL,
    request_key BLOB,
    table_file TEXT,
    upload_file TEXT,
    spec TEXT NOT NULL
) STRICT;
CREATE INDEX jobs_by_table ON jobs (table_file) WHERE table_file IS NOT NULL;
CREATE INDEX jobs_by_upload ON jobs (upload_file) WHERE upload_file IS NOT NULL;

-- Rewritten by nearly every commit, so it is kept apart from the spec.
CREATE TABLE progress (
    job INTEGER PRIMARY KEY,
    state INTEGER NOT NULL,
    round INTEGER NOT NULL,
    record TEXT NOT NULL
) STRICT;

-- Jobs that nobody sees any more, and whose rows and files are still being removed.
CREATE TABLE deleted_jobs (
    id INTEGER PRIMARY KEY,
    table_file TEXT,
    upload_file TEXT
) STRICT;

-- `state` and `sequence` are NULL until the task ends.
CREATE TABLE tasks (
    job INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    history TEXT,
    state INTEGER,
    sequence INTEGER,
    result INTEGER,
    checkpoint TEXT,
    PRIMARY KEY (job, idx)
) STRICT, WITHOUT ROWID;
CREATE INDEX tasks_by_sequence ON tasks (job, sequence);
-- The failed (3) and the canceled (4).
CREATE INDEX tasks_unsuccessful ON tasks (job, state) WHERE state = 3 OR state = 4;
CREATE INDEX tasks_with_checkpoint ON tasks (job) WHERE checkpoint IS NOT NULL;

-- Of tasks that have succeeded or were deleted, until their files are gone.
CREATE TABLE spent_checkpoints (
    job INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (job, idx)
) STRICT, WITHOUT ROWID;

-- It keeps its rowid: without one, every row over 1 KB would take a page of its own.
CREATE TABLE attempts (
    job INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    number INTEGER NOT NULL,
    assignment INTEGER NOT NULL,
    node INTEGER NOT NULL,
    outcome INTEGER NOT NULL,
    charged INTEGER NOT NULL,
    exit_code INTEGER,
    signal INTEGER,
    reason TEXT,
    started INTEGER,
    elapsed_us INTEGER NOT NULL,
    cpu_us INTEGER NOT NULL,
    peak_memory INTEGER NOT NULL,
    -- The sizes of spooled output, or else inline output, or neither if the node never reported.
    stdout_bytes INTEGER,
    stderr_bytes INTEGER,
    outputs_bytes INTEGER,
    stdout BLOB,
    stderr BLOB
) STRICT;
CREATE UNIQUE INDEX attempts_by_task ON attempts (job, idx, number);
-- All but the succeeded (1), the canceled (5), the superseded (9) and the stopped early (10).
CREATE INDEX attempts_gone_wrong ON attempts (job, outcome, reason) WHERE outcome NOT IN (1, 5, 9, 10);

-- For each measure, a histogram of what a job's successful attempts used.
CREATE TABLE usage (
    job INTEGER NOT NULL,
    measure INTEGER NOT NULL,
    bucket INTEGER NOT NULL,
    count INTEGER NOT NULL,
    least INTEGER NOT NULL,
    most INTEGER NOT NULL,
    PRIMARY KEY (job, measure, bucket)
) STRICT, WITHOUT ROWID;

CREATE TABLE assignments (
    id INTEGER PRIMARY KEY,
    job INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    running INTEGER NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX assignments_running ON assignments (job, idx) WHERE running;

-- Where the bytes of a stream, from `start`, lie in the job's pack file.
CREATE TABLE chunks (
    job INTEGER NOT NULL,
    assignment INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    start INTEGER NOT NULL,
    length INTEGER NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (job, assignment, stream, start)
) STRICT, WITHOUT ROWID;

-- The latest value of each metric, up to byte `reach` of the attempt's stream of metrics.
CREATE TABLE metrics (
    job INTEGER NOT NULL,
    assignment INTEGER NOT NULL,
    reach INTEGER NOT NULL,
    latest TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX metrics_by_attempt ON metrics (job, assignment);

-- What each trial had at each rung of early stopping.
CREATE TABLE scores (
    job INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    rung INTEGER NOT NULL,
    score INTEGER NOT NULL,
    PRIMARY KEY (job, idx, rung)
) STRICT, WITHOUT ROWID;

CREATE TABLE nodes (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;

CREATE TABLE pools (
    name TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

CREATE TABLE machines (
    name TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

-- The uploads that a pool names. A `former` one stays until no node follows the pool file that named it.
CREATE TABLE pool_files (
    file TEXT NOT NULL,
    pool TEXT NOT NULL,
    former INTEGER NOT NULL,
    PRIMARY KEY (file, pool)
) STRICT, WITHOUT ROWID;

-- `reach` is the length of the node's whole log, up to the end of this piece.
CREATE TABLE node_logs (
    node TEXT NOT NULL,
    reach INTEGER NOT NULL,
    lines TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX node_logs_by_node ON node_logs (node, reach);

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    kind TEXT NOT NULL,
    message TEXT NOT NULL,
    job INTEGER,
    node TEXT,
    pool TEXT
) STRICT;
CREATE INDEX events_by_job ON events (job) WHERE job IS NOT NULL;
CREATE INDEX events_by_node ON events (node) WHERE node IS NOT NULL;
CREATE INDEX events_by_pool ON events (pool) WHERE pool IS NOT NULL;

-- What webhooks have yet to be told. Until its first try, one takes in the later ones of the group `open_to`.
CREATE TABLE notifications (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    tries INTEGER NOT NULL,
    open_to TEXT,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX notifications_open ON notifications (open_to) WHERE open_to IS NOT NULL;

CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    role INTEGER NOT NULL,
    hash BLOB NOT NULL,
    created INTEGER NOT NULL,
    in_data_folder INTEGER NOT NULL,
    share INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Browsers' sessions. `token` is the hash of the token that one stands for.
CREATE TABLE sessions (
    hash BLOB PRIMARY KEY,
    token BLOB NOT NULL,
    expires INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Sums over the `samples` that were taken in the `step` seconds from `second`.
CREATE TABLE history (
    step INTEGER NOT NULL,
    second INTEGER NOT NULL,
    samples INTEGER NOT NULL,
    watched_ms INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    pending INTEGER NOT NULL,
    running INTEGER NOT NULL,
    nodes_ready INTEGER NOT NULL,
    nodes_troubled INTEGER NOT NULL,
    nodes_other INTEGER NOT NULL,
    PRIMARY KEY (step, second)
) STRICT, WITHOUT ROWID;
