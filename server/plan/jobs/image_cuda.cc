#include "server/plan/jobs/image_cuda.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/api/cuda_env.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/agents/connections.h"

namespace buildml::server {
namespace {

constexpr size_t kMostRememberedImages = 1024;
// The longest that reading an image holds up its job, which can do without it.
constexpr absl::Duration kImageReadPatience = absl::Seconds(10);

bool InfersDriver(const v1::AcceleratorRequest& request) {
  return request.kind() == "cuda" && request.min_driver().empty();
}

// The variables of an image that is only on agents, as one of them has read them.
std::optional<v1::CudaEnv> CudaEnvOnAgents(const PlanDeps& deps, RunPins& pins,
                                           const v1::Image& image, const HostRequirements& need) {
  const absl::StatusOr<std::string> lines =
      pins.Pin("image cuda " + image.local_id(), [&]() -> absl::StatusOr<std::string> {
        ASSIGN_OR_RETURN(const ImageReference name, ImageReference::Parse(image.reference()));
        ASSIGN_OR_RETURN(const ImagesOnAgents found,
                         deps.agents->FindImage(need, name, absl::InfinitePast()));
        const auto env = found.cuda_envs.find(image.local_id());
        if (env == found.cuda_envs.end()) return absl::NotFoundError("");
        return absl::StrCat("CUDA_VERSION=", Printable(env->second.cuda_version()),
                            "\nNVIDIA_REQUIRE_CUDA=", Printable(env->second.require_cuda()));
      });
  if (!lines.ok()) return std::nullopt;
  return CudaEnvOf(absl::StrSplit(*lines, '\n'));
}

// The image's CudaEnv, serialized.
absl::StatusOr<std::string> ReadCudaEnv(registry::Client& client, const ImageReference& image,
                                        const std::string& platform) {
  const absl::StatusOr<std::vector<std::string>> variables = client.Env(image, platform);
  if (variables.ok()) return CudaEnvOf(*variables).SerializeAsString();
  LogWarning("cannot read which driver ", image.Repository(), "@", image.digest,
             " needs: ", Printable(variables.status().message()));
  return variables.status();
}

}  // namespace

absl::StatusOr<std::optional<v1::CudaEnv>> RegistryCudaEnvs::Get(
    const Registries& registries, PlanningCalls& calls, const std::string& pinned_reference,
    const std::string& arch) {
  const absl::StatusOr<ImageReference> image = ImageReference::Parse(pinned_reference);
  if (!image.ok() || image->host == "localhost") return std::nullopt;
  const std::string key = absl::StrCat(pinned_reference, " ", arch);
  {
    const absl::MutexLock lock(&mutex_);
    if (const auto found = envs_.find(key); found != envs_.end()) return found->second;
  }
  const std::string platform = arch == "aarch64" ? "linux/arm64" : "linux/amd64";
  const auto read = [from = *image, platform](registry::Client& client) {
    return ReadCudaEnv(client, from, platform);
  };
  RemoteCall call = registries.CallTo(*image, "variables for " + platform, read);
  call.retries = false;
  call.is_optional = true;
  call.time_limit = call.longest_pause = kImageReadPatience;
  const absl::StatusOr<std::string> answer = calls.Ask(std::move(call));
  if (IsUnanswered(answer.status())) return answer.status();
  v1::CudaEnv env;
  if (!answer.ok() || !env.ParseFromString(*answer)) return std::nullopt;
  const absl::MutexLock lock(&mutex_);
  if (envs_.size() >= kMostRememberedImages) envs_.clear();
  return envs_[key] = std::move(env);
}

void ExpectImageCuda(const std::string& name, HostRequirements& need) {
  const v1::AcceleratorRequest& request = need.requirements.accelerator();
  const auto needs_cuda = [](const v1::WheelCode& wheel) { return wheel.has_cuda(); };
  if (InfersDriver(request) && absl::c_any_of(request.wheels(), needs_cuda)) {
    need.requirements.mutable_accelerator()->mutable_image()->set_reference(name);
  }
}

absl::StatusOr<v1::AcceleratorRequest> WithImageCuda(const PlanDeps& deps, Registries& registries,
                                                     RunPins& pins, const v1::Image& image,
                                                     const HostRequirements& need) {
  v1::AcceleratorRequest request = need.requirements.accelerator();
  if (!InfersDriver(request)) return request;
  std::optional<v1::CudaEnv> env;
  if (image.local_id().empty()) {
    ASSIGN_OR_RETURN(env, deps.cuda_envs->Get(registries, pins.calls(), image.pinned_reference(),
                                              need.requirements.arch()));
  } else {
    env = CudaEnvOnAgents(deps, pins, image, need);
  }
  if (!env) return request;
  if (env->require_cuda().empty() && env->cuda_version().empty()) {
    if (!need.engine) request.clear_image();
    return request;
  }
  request.mutable_image()->set_reference(image.reference());
  *request.mutable_image()->mutable_env() = *env;
  return request;
}

}  // namespace buildml::server
