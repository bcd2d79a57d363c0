#include "agent/attempt/image.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

constexpr int kPullTries = 3;

absl::Status Pull(const Engine& engine, const std::string& reference, const Note& note,
                  const Cancelled& cancelled) {
  for (int tries = 1;; ++tries) {
    absl::Status status = engine.Pull(reference, cancelled);
    if (status.ok() || absl::IsCancelled(status) || absl::IsFailedPrecondition(status) ||
        tries == kPullTries) {
      return status;
    }
    note(absl::StrCat("the pull failed and will be tried again: ", status.message()));
    const absl::Time resume = absl::Now() + absl::Seconds(tries);
    while (absl::Now() < resume && !cancelled()) absl::SleepFor(absl::Milliseconds(100));
  }
}

}  // namespace

absl::StatusOr<LocalImage> ObtainImage(const v1::Image& image, const Services& services,
                                       const Note& note, const Cancelled& cancelled) {
  const Engine& engine = *services.engine;
  const bool local = !image.local_id().empty();
  const std::string& name = local ? image.local_id() : image.pinned_reference();
  if (name.empty()) return absl::InvalidArgumentError("the job's image has no digest and no id");
  absl::StatusOr<LocalImage> found = engine.FindImage(name, cancelled);
  if (found.ok()) return found;
  if (!absl::IsNotFound(found.status())) {
    return Annotate(found.status(), engine.name() + " does not work");
  }
  if (local) {
    return absl::NotFoundError(
        absl::StrCat("the image ", image.reference(), " (", name, ") is no longer on this host"));
  }
  note("pulling " + name);
  const absl::Time start = absl::Now();
  RETURN_IF_ERROR(
      Annotate(Pull(engine, name, note, cancelled), "cannot pull the image " + image.reference()));
  note("pulled the image in " + HumanDuration(absl::Now() - start));
  services.reporter.PulledImage();
  return engine.FindImage(name, cancelled);
}

}  // namespace buildml::agent
