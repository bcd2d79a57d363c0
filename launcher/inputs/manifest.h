// Knowing a call's result from its files alone, without running the preprocessor.

#ifndef LAUNCHER_INPUTS_MANIFEST_H_
#define LAUNCHER_INPUTS_MANIFEST_H_

#include <optional>
#include <string>
#include <vector>

#include "launcher/inputs/file_states.h"
#include "launcher/parse/moving_folders.h"
#include "launcher/system/entries.pb.h"

namespace buildml::launcher {

using PathStates = google::protobuf::RepeatedPtrField<entries::PathState>;

// What one run of the preprocessor read, and where it looked.
struct HeaderSearch {
  // Its command, whose macros and -include count like a source file.
  Words argv;
  Words files;
  // Nothing if the preprocessor did not say.
  std::optional<Words> search_path;
};

// Every path that decides what these runs make: the files that they read, and each place where a
// header that they sought could appear and be found instead. Nothing if that cannot be known.
std::optional<entries::Manifest::Candidate> DescribeInputs(
    const std::vector<HeaderSearch>& searches, const MovingFolders& folders, FileStates& states);

// The first of `paths` that is in another state now. Null if there is none.
const entries::PathState* FindDifference(const PathStates& paths, const MovingFolders& folders,
                                         FileStates& states);

// `manifest` with `candidate` first, and without its twin and the oldest ones.
entries::Manifest WithCandidate(entries::Manifest::Candidate candidate,
                                const entries::Manifest& manifest);

}  // namespace buildml::launcher

#endif  // LAUNCHER_INPUTS_MANIFEST_H_
