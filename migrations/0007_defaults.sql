-- Repositories keep the grants, pools and credentials that they held by default, and each secret gets
-- a revision. The functions are in server/storage/db/record_upgrades.cc.
UPDATE repos SET record = repo_in_format_7(record);
UPDATE secrets SET record = secret_in_format_7(record);

-- The blobs that an agent has sent although another repository had them already. It may name those as
-- its outputs.
CREATE TABLE agent_uploads (
  token_id INTEGER NOT NULL,
  sha256 TEXT NOT NULL,
  time INTEGER NOT NULL,
  PRIMARY KEY (token_id, sha256)
) STRICT, WITHOUT ROWID;
CREATE INDEX agent_uploads_by_time ON agent_uploads (time);

-- A removed repository's name is still in tokens, in settings, on its mirror and on agents' caches.
CREATE TABLE removed_repos (
  name TEXT PRIMARY KEY,
  url TEXT NOT NULL
) STRICT, WITHOUT ROWID;
