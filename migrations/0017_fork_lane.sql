-- Forks' pull requests are acted on apart from a repository's other deliveries, so that they cannot
-- delay those. `lane` is a DeliveryLane. What is pending now stays with the repository's own.
ALTER TABLE deliveries ADD COLUMN lane INTEGER NOT NULL DEFAULT 0;
DROP INDEX deliveries_due;
CREATE INDEX deliveries_due ON deliveries (lane, repository, due) WHERE due IS NOT NULL;
