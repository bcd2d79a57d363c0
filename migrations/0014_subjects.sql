-- The functions are in server/storage/db/record_upgrades.cc.

-- The files and images that provenance is looked up by. `digest` is the first 16 hex digits of a
-- SHA-256, so a match is a candidate, which its statement confirms.
CREATE TABLE execution_subjects (
  digest TEXT NOT NULL,
  execution_id INTEGER NOT NULL REFERENCES executions ON DELETE CASCADE,
  PRIMARY KEY (digest, execution_id)
) STRICT, WITHOUT ROWID;
INSERT OR IGNORE INTO execution_subjects
  SELECT value, executions.id
  FROM executions, json_each(CAST(subjects_of_execution(record) AS TEXT)) ORDER BY 1, 2;
CREATE INDEX execution_subjects_by_execution ON execution_subjects (execution_id);

-- The same for the jobs that the server carries out itself: `publish` and `mirror`.
CREATE TABLE job_subjects (
  digest TEXT NOT NULL,
  run_id INTEGER NOT NULL,
  position INTEGER NOT NULL,
  PRIMARY KEY (digest, run_id, position),
  FOREIGN KEY (run_id, position) REFERENCES jobs ON DELETE CASCADE
) STRICT, WITHOUT ROWID;
INSERT OR IGNORE INTO job_subjects
  SELECT value, run_id, position FROM jobs, json_each(CAST(subjects_of_job(record) AS TEXT))
  WHERE execution_id IS NULL ORDER BY 1, 2, 3;
CREATE INDEX job_subjects_by_job ON job_subjects (run_id, position);

-- For the filters of ListAuditEntries.
CREATE INDEX audit_entries_by_action ON audit_entries (action);
CREATE INDEX audit_entries_by_actor ON audit_entries (actor);
