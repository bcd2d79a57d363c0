// From the labels of a runner and the options of a container to what a job asks of its host.

#ifndef CLIENT_IMPORT_RUNNER_H_
#define CLIENT_IMPORT_RUNNER_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/import/node.h"
#include "client/import/step.h"
#include "client/import/term.h"
#include "client/import/translation.h"

namespace buildml::importer {

// What a runner's labels say. A text is empty, and a number zero, where they say nothing.
struct Runner {
  static Runner FromLabels(const std::vector<std::string>& labels);

  std::string other_platform;  // Such as "Windows", if buildml has no such hosts.
  std::string image;           // The image that stands for a hosted runner.
  std::string arch;
  int cpus = 0;
  std::string accelerator;
  std::string accelerator_arch;
  int accelerators = 0;
  std::vector<std::string> other_labels;  // Those that none of the above stands for.
};

// A job's `runs_on` and `container`.
struct Host {
  // For one runner.
  static Host For(const Runner& runner);
  // For a job whose runner depends on `selector`, given the runner for each of its values.
  static Host ForEach(const Term& selector, const std::map<std::string, Runner>& runners);
  // For a job whose labels are not known until it is planned.
  static Host ForLabel(const Term& label);

  // Applies options of `docker run`, as separate words. Its variables go into `env`.
  void ApplyDockerOptions(const std::vector<Term>& words, const Location& at, Variables& env,
                          Translation& translation, Problems& problems);
  // The image of a job that names `own`, which may be null or come to nothing. Null: the host.
  Term ImageFor(const Term& own, const Request& request) const;
  // Sets the job's `runs_on`, `image` and `container`, and records the grants that they need.
  void AddTo(Node& job, const Term& job_image, Translation& translation) const;

  Term image;  // The image that stands for a hosted runner.
  Term arch;
  Node runs_on;
  Node container;
};

// The image of a job that the importer adds. Null: the host.
Term PlainImage(const Request& request);

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_RUNNER_H_
