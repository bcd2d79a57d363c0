-- The function is in server/storage/db/record_upgrades.cc.

-- One row.
CREATE TABLE retention_state (
  -- 1: an age that the settings leave out is no limit. Every server that has started has a token.
  keeps_by_default INTEGER NOT NULL,
  -- The highest ids that have been deleted, which are never given again.
  last_run INTEGER NOT NULL,
  last_execution INTEGER NOT NULL,
  -- The triggers below keep these sums. A blob counts once, and as pinned if it has a pin.
  file_bytes INTEGER NOT NULL,
  pinned_bytes INTEGER NOT NULL,
  log_bytes INTEGER NOT NULL
) STRICT;
INSERT INTO retention_state VALUES (
  EXISTS (SELECT 1 FROM tokens) OR EXISTS (SELECT 1 FROM runs)
    OR EXISTS (SELECT 1 FROM audit_entries),
  0, 0,
  (SELECT coalesce(sum(size), 0) FROM (SELECT max(size) AS size FROM execution_files
     WHERE sha256 NOT IN (SELECT sha256 FROM blob_pins) GROUP BY sha256)),
  (SELECT coalesce(sum(size), 0) FROM (SELECT max(size) AS size FROM blob_pins GROUP BY sha256)),
  (SELECT coalesce(sum(log_bytes), 0) FROM executions WHERE state = 'ended'));

-- The blobs that have lost their last row and pin, until they are removed or found to have one again.
CREATE TABLE unkept_blobs (
  id INTEGER PRIMARY KEY,
  sha256 TEXT NOT NULL
) STRICT;
CREATE INDEX unkept_blobs_by_digest ON unkept_blobs (sha256);

-- The logs of expired executions. A row outlasts its log, so that a standby's copy is deleted too.
CREATE TABLE expired_logs (
  id INTEGER PRIMARY KEY,
  attempt_id TEXT NOT NULL,
  removed INTEGER  -- When the log was; NULL until then
) STRICT;
CREATE INDEX expired_logs_by_removal ON expired_logs (removed);

-- The expired executions that have more rows in execution_files than one transaction deletes.
CREATE TABLE expiring_executions (
  execution_id INTEGER PRIMARY KEY REFERENCES executions ON DELETE CASCADE
) STRICT;

-- BEFORE, because release_unknown_blob deletes a pin after the insert, which must find the new row.
CREATE TRIGGER count_new_file BEFORE INSERT ON execution_files
  WHEN NOT EXISTS (SELECT 1 FROM execution_files WHERE sha256 = new.sha256)
   AND NOT EXISTS (SELECT 1 FROM blob_pins WHERE sha256 = new.sha256)
BEGIN
  UPDATE retention_state SET file_bytes = file_bytes + new.size;
END;
CREATE TRIGGER count_deleted_file AFTER DELETE ON execution_files
  WHEN NOT EXISTS (SELECT 1 FROM execution_files WHERE sha256 = old.sha256)
   AND NOT EXISTS (SELECT 1 FROM blob_pins WHERE sha256 = old.sha256)
BEGIN
  UPDATE retention_state SET file_bytes = file_bytes - old.size;
  INSERT INTO unkept_blobs (sha256) VALUES (old.sha256);
END;
CREATE TRIGGER count_new_pin BEFORE INSERT ON blob_pins
  WHEN NOT EXISTS (SELECT 1 FROM blob_pins WHERE sha256 = new.sha256)
BEGIN
  UPDATE retention_state SET pinned_bytes = pinned_bytes + new.size, file_bytes = file_bytes -
    coalesce((SELECT size FROM execution_files WHERE sha256 = new.sha256 LIMIT 1), 0);
END;
CREATE TRIGGER count_deleted_pin AFTER DELETE ON blob_pins
  WHEN NOT EXISTS (SELECT 1 FROM blob_pins WHERE sha256 = old.sha256)
BEGIN
  UPDATE retention_state SET pinned_bytes = pinned_bytes - old.size, file_bytes = file_bytes +
    coalesce((SELECT size FROM execution_files WHERE sha256 = old.sha256 LIMIT 1), 0);
  INSERT INTO unkept_blobs (sha256) SELECT old.sha256
    WHERE NOT EXISTS (SELECT 1 FROM execution_files WHERE sha256 = old.sha256);
END;
CREATE TRIGGER count_new_log AFTER INSERT ON executions WHEN new.state = 'ended' BEGIN
  UPDATE retention_state SET log_bytes = log_bytes + new.log_bytes;
END;
CREATE TRIGGER count_changed_log AFTER UPDATE OF state, log_bytes ON executions
  WHEN 'ended' IN (old.state, new.state)
BEGIN
  UPDATE retention_state SET log_bytes = log_bytes +
    iif(new.state = 'ended', new.log_bytes, 0) - iif(old.state = 'ended', old.log_bytes, 0);
END;

-- The executions that a run's jobs had before they were retried, which last as long as the run.
CREATE TABLE earlier_executions (
  run_id INTEGER NOT NULL,
  execution_id INTEGER NOT NULL,
  PRIMARY KEY (run_id, execution_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX earlier_executions_by_execution ON earlier_executions (execution_id);
INSERT OR IGNORE INTO earlier_executions
  SELECT run_id, earlier.value FROM runs CROSS JOIN jobs ON run_id = runs.id
  CROSS JOIN json_each(CAST(earlier_executions_of_job(jobs.record) AS TEXT)) earlier
  WHERE runs.id IN (SELECT id FROM runs WHERE length(retry_of_run(record)) > 0);
CREATE TRIGGER note_earlier_execution AFTER UPDATE OF execution_id ON jobs
  WHEN old.execution_id IS NOT NULL AND old.execution_id IS NOT new.execution_id
BEGIN
  INSERT INTO earlier_executions SELECT old.run_id, old.execution_id WHERE NOT EXISTS
    (SELECT 1 FROM earlier_executions WHERE run_id = old.run_id AND execution_id = old.execution_id);
END;

CREATE INDEX execution_plans_by_run ON execution_plans (run_id);
CREATE INDEX accepted_growth_by_execution ON accepted_growth (execution_id);
CREATE INDEX profiles_by_job ON profiles (repository, job);

-- A tag's claim outlasts its run, so the table loses its foreign key.
CREATE TABLE tag_claims (
  tag TEXT PRIMARY KEY,
  -- The newest run to have claimed it. An older one may not move it.
  run_id INTEGER NOT NULL,
  -- Whether a protected run has ever claimed it.
  protected INTEGER NOT NULL,
  -- Whether a move of it is known to have succeeded.
  written INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO tag_claims SELECT tag, run_id, protected, written FROM tags;
DROP TABLE tags;
ALTER TABLE tag_claims RENAME TO tags;
CREATE INDEX tags_by_run ON tags (run_id);

-- The highest number among a pipeline's deleted runs.
CREATE TABLE run_numbers (
  repository TEXT NOT NULL,
  pipeline TEXT NOT NULL,
  number INTEGER NOT NULL,
  PRIMARY KEY (repository, pipeline)
) STRICT, WITHOUT ROWID;

-- The deleted runs of the last commit that a pipeline built on a branch or tag, one of each kind. An
-- event is compared with them as with the runs that are left.
CREATE TABLE last_runs (
  run_id INTEGER PRIMARY KEY,
  repository TEXT NOT NULL,
  pipeline TEXT NOT NULL,
  ref TEXT NOT NULL,
  kind TEXT NOT NULL,  -- Its event, how it ended, and its schedule
  commit_id TEXT NOT NULL,
  record BLOB NOT NULL,
  plan BLOB NOT NULL,  -- Only the values and labels of its event
  UNIQUE (repository, pipeline, ref, kind)
) STRICT;

-- The statements of provenance that outlast the rows from which they were made. One is of an
-- execution or, if execution_id is 0, of a job. It stays while it is of a release, while its
-- execution has a row, or while another needs it.
CREATE TABLE kept_statements (
  id INTEGER PRIMARY KEY,
  execution_id INTEGER NOT NULL,
  run_id INTEGER NOT NULL,
  position INTEGER NOT NULL,
  released INTEGER NOT NULL DEFAULT 0,
  complete INTEGER NOT NULL DEFAULT 0,  -- Its subjects and needs are all stored
  loose INTEGER NOT NULL DEFAULT 0,     -- It may have lost its last reason to stay
  content TEXT NOT NULL,                -- JSON; empty if it only leads to its needs
  UNIQUE (execution_id, run_id, position)
) STRICT;
CREATE INDEX kept_statements_loose ON kept_statements (id) WHERE loose;

CREATE TABLE kept_subjects (
  sha256 TEXT NOT NULL,
  statement_id INTEGER NOT NULL REFERENCES kept_statements,
  PRIMARY KEY (sha256, statement_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX kept_subjects_by_statement ON kept_subjects (statement_id);

CREATE TABLE kept_needs (
  statement_id INTEGER NOT NULL REFERENCES kept_statements,
  need_id INTEGER NOT NULL REFERENCES kept_statements,
  PRIMARY KEY (statement_id, need_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX kept_needs_by_need ON kept_needs (need_id);

-- When each agent that is away was first seen to be. Its own record may give the time when it last
-- connected, if the server was killed.
CREATE TABLE absent_agents (
  name TEXT PRIMARY KEY,
  since_time INTEGER NOT NULL,  -- As in its record, which tells one absence from the next
  noticed INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
