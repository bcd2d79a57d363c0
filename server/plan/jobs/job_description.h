// The one description of a job, from which both its order to an agent and its key come.

#ifndef SERVER_PLAN_JOBS_JOB_DESCRIPTION_H_
#define SERVER_PLAN_JOBS_JOB_DESCRIPTION_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "buildml/v1/work.pb.h"
#include "common/pipeline/job.h"

namespace buildml::server {

// The inputs from which JobSpec.bake was evaluated. They are keyed in place of the evaluated
// definitions, or a variable could never be left out with `unkeyed`.
struct BakeInputs {
  pipeline::Bake settings;
  // The SHA-256 of each bake file, by path.
  std::map<std::string, std::string> file_digests;
  // A copy of Evaluation::aliased_variables. The names are part of the key, since a stored result
  // whose key lacks them was built with these variables as plain text, not converted to their
  // types.
  std::vector<std::string> typed_variables;
  // The `call` of each target that has one, by target.
  std::map<std::string, std::string> calls;
  // The digest of each base image, by the name that the Dockerfile uses.
  std::map<std::string, std::string> base_images;
};

// The writes to registries that a dry run has taken out of the spec.
struct WithheldWrites {
  // BakeTarget.repository, by target.
  std::map<std::string, std::string> repositories;
  std::optional<v1::CommitSpec> commit_image;
};

// KeyOf reads nothing but this. When a field is added here, or to any struct or message inside,
// tests/server/plan/jobs/keyed_fields_test.cc fails until it says whether the field is keyed.
struct JobDescription {
  // The order that an agent is sent.
  v1::JobSpec spec;

  // A digest of the files that `sources` selects. It is keyed in place of the filtered checkouts'
  // commits.
  std::string sources_digest;
  // The variables and secrets whose values are left out of the key.
  std::set<std::string> unkeyed;
  // See HasCachesPerCell.
  bool has_caches_per_cell = false;
  // Empty unless the spec has `bake`.
  BakeInputs bake;
  // Set in a dry run if the job would otherwise write to a registry. The job then gets a different
  // key, so that its result never stands in for a build that pushed, and it never shares such a
  // build and keeps that running.
  std::optional<WithheldWrites> withheld;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_JOB_DESCRIPTION_H_
