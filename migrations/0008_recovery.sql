-- One row. recovery.db has a copy of it, by which a start notices another database or an older one.
CREATE TABLE database_version (
  id TEXT NOT NULL,
  -- Rises with each change to what recovery.db copies.
  serial INTEGER NOT NULL,
  -- 1 once a recovery.db has been written for this database.
  saved INTEGER NOT NULL
) STRICT;
INSERT INTO database_version VALUES (lower(hex(randomblob(16))), 0, 0);

-- A REPLACE fires only the trigger for its insert.
CREATE TRIGGER tokens_insert_serial AFTER INSERT ON tokens
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER tokens_delete_serial AFTER DELETE ON tokens
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER repos_insert_serial AFTER INSERT ON repos
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER repos_update_serial AFTER UPDATE ON repos
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER repos_delete_serial AFTER DELETE ON repos
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER secrets_insert_serial AFTER INSERT ON secrets
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER secrets_update_serial AFTER UPDATE ON secrets
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER secrets_delete_serial AFTER DELETE ON secrets
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER repo_credentials_insert_serial AFTER INSERT ON repo_credentials
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER repo_credentials_delete_serial AFTER DELETE ON repo_credentials
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER indexes_insert_serial AFTER INSERT ON indexes
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER indexes_update_serial AFTER UPDATE ON indexes
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER indexes_delete_serial AFTER DELETE ON indexes
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER index_files_insert_serial AFTER INSERT ON index_files
  BEGIN UPDATE database_version SET serial = serial + 1; END;
CREATE TRIGGER index_files_update_serial AFTER UPDATE ON index_files
  BEGIN UPDATE database_version SET serial = serial + 1; END;

-- The data folder's key files, so that one which is lost or swapped is noticed.
CREATE TABLE key_files (
  name TEXT PRIMARY KEY,
  sha256 TEXT NOT NULL  -- Empty: the file must be there, but its content is not known yet.
) STRICT, WITHOUT ROWID;

-- A blob that was on its way in during a restart is unknown only until its build ends.
CREATE TRIGGER release_unknown_blob AFTER INSERT ON execution_files BEGIN
  DELETE FROM blob_pins WHERE sha256 = new.sha256 AND owner = 'set aside: unknown';
END;

-- The repositories whose branches and tags are in polled_refs, and the URL that these
-- were listed from.
CREATE TABLE listed_repos (
  repository TEXT PRIMARY KEY,
  url TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- The latest state of everything that reports under one status name on one commit. Rows are kept
-- as long as their ref is, since a branch can be cut from a failed commit at any time.
CREATE TABLE status_sources (
  repository TEXT NOT NULL,
  commit_id TEXT NOT NULL,
  context TEXT NOT NULL COLLATE NOCASE,
  destination TEXT NOT NULL,  -- As commit_statuses.ref
  ref TEXT NOT NULL,          -- The run's, in full
  variant TEXT NOT NULL,      -- Tells apart the runs of one ref, such as two schedules'
  is_fork INTEGER NOT NULL,
  has_run INTEGER NOT NULL,
  delivery_id INTEGER NOT NULL,
  record BLOB NOT NULL,       -- buildml.v1.CommitStatus
  PRIMARY KEY (repository, commit_id, context, destination, ref, variant)
) STRICT, WITHOUT ROWID;
CREATE INDEX status_sources_by_ref ON status_sources (repository, ref);
INSERT OR IGNORE INTO status_sources
  SELECT s.repository, commit_id, context, s.ref, d.ref, '', 1 - trusted, 0, delivery_id, s.record
  FROM commit_statuses s JOIN deliveries d ON d.id = delivery_id;
ALTER TABLE commit_statuses DROP COLUMN trusted;
-- GitHub takes names that differ in case for one.
UPDATE OR REPLACE commit_statuses SET context = lower(context);

CREATE TRIGGER forget_removed_repo AFTER DELETE ON repos BEGIN
  DELETE FROM listed_repos WHERE repository = old.name;
  DELETE FROM status_sources WHERE repository = old.name;
END;
