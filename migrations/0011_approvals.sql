-- The approvals that jobs were given. A retry clears the one in a job's record, and the provenance
-- of what was built before the retry must not change.
CREATE TABLE approvals (
  run_id INTEGER NOT NULL REFERENCES runs,
  position INTEGER NOT NULL,
  decided INTEGER NOT NULL,
  -- The approval stood while the executions with ids in (after_execution, last_execution] were
  -- created. last_execution is null while it still stands.
  after_execution INTEGER NOT NULL,
  last_execution INTEGER,
  record BLOB NOT NULL,  -- buildml.v1.Approval
  PRIMARY KEY (run_id, position, decided)
) STRICT, WITHOUT ROWID;
