-- The functions are in server/storage/db/record_upgrades.cc.

-- A key's parts are half of a plan, and a restart does not need them.
ALTER TABLE execution_plans ADD COLUMN parts BLOB NOT NULL DEFAULT x'';  -- buildml.store.v1.KeyParts
UPDATE execution_plans SET parts = key_parts_in_format_9(plan), plan = plan_in_format_9(plan);

-- Two facts that were kept only in the text of a message become fields. A job's is read again when
-- its run is retried, but an execution's matters only until that ends.
UPDATE jobs SET record = job_in_format_9(record)
  WHERE instr(record, CAST('its "if" is false' AS BLOB)) > 0;
UPDATE executions SET record = execution_in_format_9(record) WHERE state = 'live';
