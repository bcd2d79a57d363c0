-- The functions are in server/storage/db/record_upgrades.cc.

-- For the filters of ListRuns. Unlike `ref`, `source_ref` is set for a working tree too.
ALTER TABLE runs ADD COLUMN name TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN source_ref TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN event TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN scope TEXT NOT NULL DEFAULT '';
UPDATE runs SET name = CAST(name_of_run(record) AS TEXT),
                source_ref = CAST(ref_of_run(record) AS TEXT),
                event = CAST(event_of_run(record) AS TEXT),
                scope = CAST(scope_of_run(record) AS TEXT);
-- Of the indexes that fit a query equally, SQLite takes the last, so the least selective is first.
CREATE INDEX runs_by_event ON runs (event);
CREATE INDEX runs_by_pipeline ON runs (pipeline);
CREATE INDEX runs_by_name ON runs (name);
CREATE INDEX runs_by_source_ref ON runs (source_ref);

-- These find the last protected build of a cell, for `wheel.max_growth`.
CREATE INDEX protected_runs ON runs (repository, pipeline) WHERE scope = 'protected';
CREATE INDEX jobs_by_name ON jobs (run_id, name);

-- The build from which a job's growth is measured once a person has accepted it.
CREATE TABLE accepted_growth (
  run_id INTEGER NOT NULL REFERENCES runs,
  job TEXT NOT NULL,
  execution_id INTEGER NOT NULL REFERENCES executions,
  PRIMARY KEY (run_id, job)
) STRICT, WITHOUT ROWID;

-- Null for a job without test reports.
ALTER TABLE execution_plans ADD COLUMN inputs_digest TEXT;
CREATE INDEX execution_plans_by_inputs ON execution_plans (inputs_digest)
  WHERE inputs_digest IS NOT NULL;
