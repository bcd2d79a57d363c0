-- A `record` or `plan` column holds a message of proto/buildml/store/v1/records.proto, or of the
-- API where one is named. Other columns repeat what queries need. Times are Unix microseconds.

CREATE TABLE repos (
  name TEXT PRIMARY KEY,
  record BLOB NOT NULL  -- buildml.v1.Repo
) STRICT;

CREATE TABLE agents (
  name TEXT PRIMARY KEY,
  record BLOB NOT NULL
) STRICT;

CREATE TABLE runs (
  id INTEGER PRIMARY KEY,
  repository TEXT NOT NULL,
  pipeline TEXT NOT NULL,
  number INTEGER NOT NULL,
  state INTEGER NOT NULL,  -- buildml.v1.RunState
  record BLOB NOT NULL,
  UNIQUE (repository, pipeline, number)
) STRICT;
CREATE INDEX runs_by_state ON runs (state);
CREATE INDEX runs_by_repository ON runs (repository);

-- Plans are apart from the rows that change, because an update rewrites its whole row.
CREATE TABLE run_plans (
  run_id INTEGER PRIMARY KEY REFERENCES runs DEFERRABLE INITIALLY DEFERRED,
  idempotency_key TEXT UNIQUE,
  request_digest TEXT NOT NULL,
  plan BLOB NOT NULL
) STRICT;

-- Image digests and checkouts, fixed for a run when one of its jobs first needs them.
CREATE TABLE run_pins (
  run_id INTEGER NOT NULL REFERENCES runs,
  name BLOB NOT NULL,
  value BLOB NOT NULL,
  PRIMARY KEY (run_id, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE executions (
  id INTEGER PRIMARY KEY,
  state TEXT NOT NULL CHECK (state IN ('live', 'ended', 'expired')),
  last_used INTEGER NOT NULL,
  log_bytes INTEGER NOT NULL,
  record BLOB NOT NULL
) STRICT;
CREATE INDEX executions_by_state ON executions (state, last_used);

CREATE TABLE execution_plans (
  execution_id INTEGER PRIMARY KEY REFERENCES executions,
  repository TEXT NOT NULL,
  scope TEXT NOT NULL,
  job TEXT NOT NULL,
  key TEXT NOT NULL,
  run_id INTEGER NOT NULL,
  plan BLOB NOT NULL
) STRICT;
CREATE INDEX execution_plans_by_job ON execution_plans (repository, job);
CREATE INDEX execution_plans_by_key ON execution_plans (key);

-- A blob is kept while it has a row here.
CREATE TABLE execution_files (
  sha256 TEXT NOT NULL,
  execution_id INTEGER NOT NULL REFERENCES executions,
  size INTEGER NOT NULL,
  PRIMARY KEY (sha256, execution_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX execution_files_by_execution ON execution_files (execution_id);

CREATE TABLE jobs (
  run_id INTEGER NOT NULL REFERENCES runs,
  position INTEGER NOT NULL,
  name TEXT NOT NULL,
  revision INTEGER NOT NULL,
  execution_id INTEGER REFERENCES executions,
  record BLOB NOT NULL,
  PRIMARY KEY (run_id, position)
) STRICT, WITHOUT ROWID;
CREATE INDEX jobs_by_execution ON jobs (execution_id) WHERE execution_id IS NOT NULL;

-- The cache: executions that succeeded and may stand for a job with the same key.
CREATE TABLE results (
  execution_id INTEGER PRIMARY KEY REFERENCES executions,
  key TEXT NOT NULL,
  scope TEXT NOT NULL,
  hits INTEGER NOT NULL DEFAULT 0,
  UNIQUE (key, scope)
) STRICT;

CREATE TABLE profiles (
  repository TEXT NOT NULL,
  pipeline TEXT NOT NULL,
  job TEXT NOT NULL,
  record BLOB NOT NULL,
  PRIMARY KEY (repository, pipeline, job)
) STRICT, WITHOUT ROWID;
