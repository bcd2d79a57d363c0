CREATE TABLE indexes (
  name TEXT PRIMARY KEY,
  record BLOB NOT NULL  -- buildml.v1.Index, without its counts
) STRICT;

-- A row is never deleted, so that its name can never be given to other bytes.
CREATE TABLE index_files (
  index_name TEXT NOT NULL REFERENCES indexes,
  -- Equal for all the spellings of a file name that an installer takes for one file.
  identity BLOB NOT NULL,
  project TEXT NOT NULL,
  file_name TEXT NOT NULL,
  version TEXT NOT NULL,
  sha256 TEXT NOT NULL,
  size INTEGER NOT NULL,
  repository TEXT NOT NULL,
  run_id INTEGER NOT NULL,
  yanked INTEGER NOT NULL,
  pruned INTEGER NOT NULL,
  record BLOB NOT NULL,  -- buildml.v1.IndexFile
  PRIMARY KEY (index_name, identity)
) STRICT;
CREATE UNIQUE INDEX index_files_by_name ON index_files (index_name, project, file_name);
CREATE INDEX index_files_served ON index_files (index_name, project, repository, size)
  WHERE pruned = 0;
CREATE INDEX index_files_by_digest ON index_files (sha256) WHERE pruned = 0;

-- Every run that published a file, to this index or to one that it was promoted from.
CREATE TABLE index_file_runs (
  index_name TEXT NOT NULL REFERENCES indexes,
  file_name TEXT NOT NULL,
  run_id INTEGER NOT NULL,
  PRIMARY KEY (index_name, file_name, run_id)
) STRICT, WITHOUT ROWID;

-- The METADATA of each wheel that some index serves.
CREATE TABLE wheel_metadata (
  sha256 TEXT PRIMARY KEY,  -- Of the wheel.
  content BLOB NOT NULL
) STRICT;

-- What the server has sent, or set out to send, to outside repositories and buckets.
CREATE TABLE sent_files (
  destination TEXT NOT NULL,
  identity BLOB NOT NULL,  -- As in index_files for a wheel; otherwise the file's name.
  -- 1: it may or may not be there. 2: it is. 3: so is the rest of its run.
  state INTEGER NOT NULL CHECK (state IN (1, 2, 3)),
  record BLOB NOT NULL,  -- buildml.v1.IndexFile
  PRIMARY KEY (destination, identity)
) STRICT;
