// Telling whether an image's programs are for this machine.

#ifndef AGENT_OS_ARCHITECTURE_H_
#define AGENT_OS_ARCHITECTURE_H_

#include "common/base/file.h"

namespace buildml::agent {

// Whether the /bin/sh of the image whose files are at `root` is for another architecture than this
// program. False if that cannot be told.
bool IsForAnotherArchitecture(const Path& root);

}  // namespace buildml::agent

#endif  // AGENT_OS_ARCHITECTURE_H_
