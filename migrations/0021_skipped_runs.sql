-- The highest run id that was skipped when an older database was put back, since a lost run may have
-- had it.
ALTER TABLE retention_state ADD COLUMN skipped_run INTEGER NOT NULL DEFAULT 0;
