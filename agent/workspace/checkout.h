// Laying out source in a workspace.

#ifndef AGENT_WORKSPACE_CHECKOUT_H_
#define AGENT_WORKSPACE_CHECKOUT_H_

#include "absl/status/status.h"
#include "agent/os/interrupt.h"
#include "buildml/v1/work.pb.h"
#include "common/base/paths.h"
#include "common/git/repository.h"

namespace buildml::agent {

// Writes `checkout` from `mirror` under `workspace`: a repository that stands alone or, when it is
// filtered, only the files that `sources` selects. The host's git settings play no part.
//
// kInvalidArgument: its path is taken or leads through a symlink, or git refuses a file's name.
// kUnknown: git failed, and the call may be repeated. `scratch` is a folder for temporary files.
absl::Status WriteCheckout(const git::Repository& mirror, const v1::Checkout& checkout,
                           const PathFilter& sources, const Path& workspace, const Path& scratch,
                           const Cancelled& cancelled);

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_CHECKOUT_H_
