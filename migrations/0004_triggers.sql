CREATE TABLE repo_credentials (
  repository TEXT NOT NULL,
  kind TEXT NOT NULL,  -- A field of buildml.v1.RepoCredentials
  sealed BLOB NOT NULL,
  PRIMARY KEY (repository, kind)
) STRICT, WITHOUT ROWID;

-- NULL for a working tree, and for a run from before there were events.
ALTER TABLE runs ADD COLUMN ref TEXT;
CREATE INDEX runs_by_ref ON runs (repository, pipeline, ref) WHERE ref IS NOT NULL;

-- Runs name their deliveries, so an id is never given twice, even after pruning.
CREATE TABLE deliveries (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  repository TEXT NOT NULL,
  ref TEXT NOT NULL,
  sender_key TEXT,  -- Its source, and the sender's id for it
  digest TEXT,      -- Of what was sent
  received INTEGER NOT NULL,
  due INTEGER,          -- When to act on it; NULL once that is done
  record BLOB NOT NULL  -- buildml.v1.Delivery
) STRICT;
CREATE INDEX deliveries_by_repository ON deliveries (repository);
CREATE INDEX deliveries_by_ref ON deliveries (repository, ref);
CREATE UNIQUE INDEX deliveries_by_sender ON deliveries (repository, sender_key);
CREATE INDEX deliveries_by_digest ON deliveries (repository, digest);
CREATE INDEX deliveries_by_age ON deliveries (received);
CREATE INDEX deliveries_due ON deliveries (repository, due) WHERE due IS NOT NULL;

-- What the default branch's `on.schedule` asked for when it was last read.
CREATE TABLE schedules (
  repository TEXT NOT NULL,
  pipeline TEXT NOT NULL,
  cron TEXT NOT NULL,
  branch TEXT NOT NULL,
  due INTEGER NOT NULL,
  PRIMARY KEY (repository, pipeline, cron, branch)
) STRICT, WITHOUT ROWID;
CREATE INDEX schedules_due ON schedules (due);

-- A polled repository's branches and tags, as they were last seen.
CREATE TABLE polled_refs (
  repository TEXT NOT NULL,
  ref TEXT NOT NULL,
  commit_id TEXT NOT NULL,
  PRIMARY KEY (repository, ref)
) STRICT, WITHOUT ROWID;

-- The outbox. A row is overwritten as its run goes on, so only the latest state is ever sent.
CREATE TABLE commit_statuses (
  id INTEGER PRIMARY KEY AUTOINCREMENT,  -- New with each state
  repository TEXT NOT NULL,
  commit_id TEXT NOT NULL,
  context TEXT NOT NULL,
  ref TEXT NOT NULL,  -- Empty unless the forge keeps a status for each
  trusted INTEGER NOT NULL,  -- 0 for a fork's run
  delivery_id INTEGER NOT NULL,
  record BLOB NOT NULL,  -- buildml.v1.CommitStatus, without `sent` and `error`
  queued INTEGER NOT NULL,
  due INTEGER,  -- NULL once it is sent or given up
  tries INTEGER NOT NULL DEFAULT 0,
  error TEXT NOT NULL DEFAULT '',
  UNIQUE (repository, commit_id, context, ref)
) STRICT;
CREATE INDEX commit_statuses_by_delivery ON commit_statuses (delivery_id);
CREATE INDEX commit_statuses_due ON commit_statuses (repository, due) WHERE due IS NOT NULL;

-- Until when a token must not be used, so that a restart does not break a rate limit.
CREATE TABLE status_pauses (
  account TEXT PRIMARY KEY,  -- A digest of the API's address and the token
  until INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
