-- Bytes that many plans have in common. The triggers below count the rows that name a part, and
-- delete it with the last of them. The bytes are apart, because an update rewrites its whole row.
CREATE TABLE shared_parts (
  id INTEGER PRIMARY KEY,
  digest TEXT NOT NULL UNIQUE,
  users INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE TABLE shared_bytes (
  id INTEGER PRIMARY KEY,
  bytes BLOB NOT NULL  -- Compressed with zstd.
) STRICT;

CREATE TRIGGER shared_part_unused AFTER UPDATE OF users ON shared_parts WHEN new.users = 0 BEGIN
  DELETE FROM shared_bytes WHERE id = new.id;
  DELETE FROM shared_parts WHERE id = new.id;
END;

-- Where a row has a `base_id`, its `detail`, `plan` or `value` is a zstd frame whose prefix is that
-- part. Where an execution has an `outline_id`, that part is the outline of its spec, `detail` is
-- an ExecutionPlan with the whole spec and the key's parts, and `plan` has neither.
ALTER TABLE execution_plans ADD COLUMN outline_id INTEGER;
ALTER TABLE execution_plans ADD COLUMN base_id INTEGER;
ALTER TABLE execution_plans ADD COLUMN detail BLOB;
ALTER TABLE run_plans ADD COLUMN base_id INTEGER;
ALTER TABLE run_pins ADD COLUMN base_id INTEGER;

CREATE TRIGGER execution_plan_takes_parts AFTER INSERT ON execution_plans
WHEN new.outline_id IS NOT NULL BEGIN
  UPDATE shared_parts SET users = users + 1 WHERE id = new.outline_id;
  UPDATE shared_parts SET users = users + 1 WHERE id = new.base_id;
END;
CREATE TRIGGER execution_plan_frees_parts AFTER DELETE ON execution_plans
WHEN old.outline_id IS NOT NULL BEGIN
  UPDATE shared_parts SET users = users - 1 WHERE id = old.outline_id;
  UPDATE shared_parts SET users = users - 1 WHERE id = old.base_id;
END;

CREATE TRIGGER run_plan_takes_part AFTER INSERT ON run_plans WHEN new.base_id IS NOT NULL BEGIN
  UPDATE shared_parts SET users = users + 1 WHERE id = new.base_id;
END;
CREATE TRIGGER run_plan_frees_part AFTER DELETE ON run_plans WHEN old.base_id IS NOT NULL BEGIN
  UPDATE shared_parts SET users = users - 1 WHERE id = old.base_id;
END;

CREATE TRIGGER run_pin_takes_part AFTER INSERT ON run_pins WHEN new.base_id IS NOT NULL BEGIN
  UPDATE shared_parts SET users = users + 1 WHERE id = new.base_id;
END;
CREATE TRIGGER run_pin_frees_part AFTER DELETE ON run_pins WHEN old.base_id IS NOT NULL BEGIN
  UPDATE shared_parts SET users = users - 1 WHERE id = old.base_id;
END;
