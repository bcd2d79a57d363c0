-- `kind` is a buildml.v1.OwnerKind. A quota outlasts its repository or token, so that a token which
-- is revoked and made again keeps it.
CREATE TABLE quotas (
  kind INTEGER NOT NULL,
  name TEXT NOT NULL,    -- Empty: the kind's default
  record BLOB NOT NULL,  -- buildml.v1.QuotaLimits
  PRIMARY KEY (kind, name)
) STRICT, WITHOUT ROWID;

-- Each owner that stores anything, with the sum of its charges.
CREATE TABLE storage_owners (
  id INTEGER PRIMARY KEY,
  kind INTEGER NOT NULL,
  name TEXT NOT NULL,
  bytes INTEGER NOT NULL,
  UNIQUE (kind, name)
) STRICT;

-- The files and logs of an execution that has ended and not expired, for each of its owners.
CREATE TABLE storage_charges (
  execution_id INTEGER NOT NULL REFERENCES executions ON DELETE CASCADE,
  owner_id INTEGER NOT NULL,
  bytes INTEGER NOT NULL CHECK (bytes > 0),
  last_used INTEGER NOT NULL,  -- As in executions
  PRIMARY KEY (execution_id, owner_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX storage_charges_by_use ON storage_charges (owner_id, last_used);

CREATE TRIGGER add_storage_charge AFTER INSERT ON storage_charges BEGIN
  UPDATE storage_owners SET bytes = bytes + new.bytes WHERE id = new.owner_id;
END;
CREATE TRIGGER drop_storage_charge AFTER DELETE ON storage_charges BEGIN
  UPDATE storage_owners SET bytes = bytes - old.bytes WHERE id = old.owner_id;
  DELETE FROM storage_owners WHERE id = old.owner_id AND bytes = 0;
END;
CREATE TRIGGER follow_charged_execution AFTER UPDATE OF state, last_used ON executions
  WHEN old.state = 'ended'
BEGIN
  DELETE FROM storage_charges WHERE execution_id = old.id AND new.state != 'ended';
  UPDATE storage_charges SET last_used = new.last_used WHERE execution_id = old.id;
END;

-- One row while there are executions from before these tables, which are charged a few at a time:
-- those up to this id are still to do.
CREATE TABLE uncharged_executions (
  last_id INTEGER NOT NULL
) STRICT;
INSERT INTO uncharged_executions SELECT id FROM executions ORDER BY id DESC LIMIT 1;
