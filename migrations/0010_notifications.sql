-- The outbox of notifications. A row stays after it is sent, so that the same one is not queued again.
CREATE TABLE notifications (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  receiver TEXT NOT NULL,    -- Its name in the server's settings
  message_id TEXT NOT NULL,
  subject TEXT NOT NULL,     -- The rows of a receiver and a subject are sent in order
  record BLOB NOT NULL,      -- buildml.v1.Notification
  queued INTEGER NOT NULL,
  due INTEGER,               -- NULL once it is sent or given up
  tries INTEGER NOT NULL DEFAULT 0,
  tried INTEGER NOT NULL DEFAULT 0,  -- The time of the latest try
  error TEXT NOT NULL DEFAULT '',
  UNIQUE (receiver, message_id)
) STRICT;
CREATE INDEX notifications_unsent ON notifications (receiver, subject, id) WHERE due IS NOT NULL;

-- The pipelines that have failed and not yet recovered.
CREATE TABLE failing_pipelines (
  repository TEXT NOT NULL,
  pipeline TEXT NOT NULL,
  ref TEXT NOT NULL,
  event TEXT NOT NULL,
  variant TEXT NOT NULL,     -- Tells apart runs such as two schedules'. Empty if it could not start
  started INTEGER NOT NULL,  -- Of the newest run that failed
  PRIMARY KEY (repository, pipeline, ref, event, variant)
) STRICT, WITHOUT ROWID;
