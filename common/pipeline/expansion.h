// Expands matrices and calls into the cells of a run, and checks each one.

#ifndef COMMON_PIPELINE_EXPANSION_H_
#define COMMON_PIPELINE_EXPANSION_H_

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/pipeline/diagnostics.h"
#include "common/pipeline/instance.h"
#include "common/pipeline/loader.h"
#include "common/pipeline/pipeline.h"

namespace buildml::pipeline {

// A pipeline expanded into cells. The members point to one another, so it must not be moved.
struct Expansion {
  Files files;
  Matrices matrices;
  std::deque<Call> calls;  // The first is that of the submitted file.
  std::deque<Instance> instances;
  std::vector<Cell> cells;
  std::vector<const Instance*> cell_instances;
  // The image tags known before the run starts, by cell, for the cells that have any.
  std::map<int, std::vector<std::string>> known_tags;
  std::optional<Concurrency> concurrency;
};

// Fills in the rest of `expansion` from its files and matrices. With a null `submission`, the `git`
// and `event` values are unknown, and a required parameter may be missing from `params`.
void Expand(const std::map<std::string, std::string>& params, const Submission* submission,
            const Limits& limits, Expansion& expansion, Diagnostics& diagnostics);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_EXPANSION_H_
