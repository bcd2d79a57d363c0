-- An id is never used again, so one that is still here names a token that was not revoked.
CREATE TABLE tokens (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  name TEXT NOT NULL UNIQUE,
  sha256 TEXT NOT NULL UNIQUE,
  record BLOB NOT NULL  -- buildml.v1.Token
) STRICT;

-- However an agent comes to be forgotten, its token goes with it.
CREATE TRIGGER revoke_forgotten_agent AFTER DELETE ON agents BEGIN
  DELETE FROM tokens WHERE name = 'agent/' || old.name;
END;

CREATE TABLE audit_entries (
  id INTEGER PRIMARY KEY,
  time INTEGER NOT NULL,
  actor TEXT NOT NULL,
  action TEXT NOT NULL,
  detail TEXT NOT NULL,
  outcome TEXT NOT NULL,
  peer TEXT NOT NULL
) STRICT;
