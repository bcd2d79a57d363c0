// Sending wheels to an outside package repository.

#ifndef SERVER_PUBLISH_DESTINATIONS_PACKAGE_REPOSITORY_H_
#define SERVER_PUBLISH_DESTINATIONS_PACKAGE_REPOSITORY_H_

#include "server/publish/destinations/publish_context.h"
#include "server/publish/destinations/settings.h"

namespace buildml::server::publish {

// Compares every wheel with what the repository's index lists, and only then uploads those that it
// lacks. kAlreadyExists: it has one of the names with other bytes.
absl::Status PublishToRepository(const RepositoryRule& rule, const PublishContext& context,
                                 PublishFiles& files);

}  // namespace buildml::server::publish

#endif  // SERVER_PUBLISH_DESTINATIONS_PACKAGE_REPOSITORY_H_
