ALTER TABLE events ADD COLUMN author TEXT;

-- 0 is the job's own pack file. Any other number names a file that was written once.
ALTER TABLE chunks ADD COLUMN segment INTEGER NOT NULL DEFAULT 0;

CREATE TABLE secrets (
    name TEXT PRIMARY KEY,
    sealed BLOB NOT NULL,
    author TEXT NOT NULL,
    updated INTEGER NOT NULL
) STRICT;

-- What belongs to the cluster, and not to one server.
CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;
-- Jobs that were stored before there was retention must not go because of an upgrade.
INSERT INTO settings SELECT column1, '18446744073709551615' FROM (VALUES ('keep_jobs_for'), ('keep_jobs_size')), counters
WHERE job > 0;

-- What a job held when it had ended in this `round`. `noticed` is in milliseconds for which the cluster had been served.
CREATE TABLE job_sizes (
    job INTEGER PRIMARY KEY,
    round INTEGER NOT NULL,
    noticed INTEGER NOT NULL,
    bytes INTEGER NOT NULL
) STRICT;
