-- A blob is kept while it has a row here, whatever becomes of the execution that made it.
CREATE TABLE blob_pins (
  sha256 TEXT NOT NULL,
  owner TEXT NOT NULL,  -- Who wants it, such as "index:nightly/cu128".
  size INTEGER NOT NULL,
  PRIMARY KEY (sha256, owner)
) STRICT, WITHOUT ROWID;
CREATE INDEX blob_pins_by_owner ON blob_pins (owner);

-- One row, written to learn whether a disk that was full takes writes again.
CREATE TABLE write_probe (
  id INTEGER PRIMARY KEY CHECK (id = 1),
  time INTEGER NOT NULL
) STRICT;
