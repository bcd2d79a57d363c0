-- Every registry tag that a run has written or set out to write, cache references included.
CREATE TABLE tags (
  tag TEXT PRIMARY KEY,
  -- The newest run to have claimed it. An older one may not move it.
  run_id INTEGER NOT NULL REFERENCES runs,
  -- Whether a protected run has ever claimed it.
  protected INTEGER NOT NULL,
  -- Whether a move of it is known to have succeeded.
  written INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE secrets (
  repository TEXT NOT NULL,  -- Empty: every repository.
  name TEXT NOT NULL,
  record BLOB NOT NULL,  -- buildml.v1.Secret
  sealed BLOB NOT NULL,  -- AES-256-GCM under secrets.key: nonce, cipher text, tag.
  PRIMARY KEY (repository, name)
) STRICT;
