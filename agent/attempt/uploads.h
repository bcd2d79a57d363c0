// Sending a finished job's files to the server.

#ifndef AGENT_ATTEMPT_UPLOADS_H_
#define AGENT_ATTEMPT_UPLOADS_H_

#include <vector>

#include "agent/setup/attempt_deps.h"
#include "agent/state/job_log.h"
#include "agent/state/masker.h"
#include "agent/workspace/outputs.h"

namespace buildml::agent {

// Uploads files, and waits out an outage or a full disk of the server. Every step ends with
// kCancelled soon after `stop` is raised. The arguments must outlive it. Not thread-safe.
class Uploader {
 public:
  Uploader(const AttemptDeps& deps, const Note& note, const Interrupt& stop)
      : deps_(deps), note_(note), stop_(stop), cancelled_(stop.AsCancelled()) {}

  // Uploads the file open at `fd`.
  absl::Status Send(const v1::File& file, int fd) const;
  // Gives each output its digest and uploads it, the small ones in batches. Returns a status for
  // each. One that holds any of `secrets` is kInvalidArgument and is not sent, because whoever may
  // read a run may fetch its outputs, such as a log that the script kept with `tee`.
  std::vector<absl::Status> SendOutputs(std::vector<OutputFile>& outputs,
                                        const SecretForms& secrets) const;

 private:
  // Reads an output once, for its digest and for `secrets`. Its bytes go to `kept`, if that is set.
  absl::Status Examine(OutputFile& output, const SecretForms& secrets, std::string* kept) const;
  absl::Status SendAlone(const OutputFile& output) const;
  bool SendBatch(const BlobBytes& blobs) const;

  const AttemptDeps& deps_;
  const Note& note_;
  const Interrupt& stop_;
  const Cancelled cancelled_;
};

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_UPLOADS_H_
