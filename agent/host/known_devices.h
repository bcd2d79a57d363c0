// Remembering devices, so that one that vanishes is missed.

#ifndef AGENT_HOST_KNOWN_DEVICES_H_
#define AGENT_HOST_KNOWN_DEVICES_H_

#include <string>
#include <vector>

#include "agent/host/accelerators.h"
#include "common/base/file.h"

namespace buildml::agent {

// Returns the devices of `kind` that `scan` found, and then, marked as missing, those recorded in
// `folder` that it did not. Old partitions of a card that is still there are forgotten instead.
//
// The folder has a file for each device, and is read on each call: removing one forgets it.
std::vector<v1::Device> WithMissingDevices(const Scan& scan, const std::string& kind,
                                           const Path& folder);

}  // namespace buildml::agent

#endif  // AGENT_HOST_KNOWN_DEVICES_H_
