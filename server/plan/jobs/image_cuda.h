// Finding out what a job's image needs of NVIDIA's driver.

#ifndef SERVER_PLAN_JOBS_IMAGE_CUDA_H_
#define SERVER_PLAN_JOBS_IMAGE_CUDA_H_

#include <map>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/plan/jobs/registries.h"
#include "server/plan/jobs/run_pins.h"

namespace buildml::server {

// The CUDA variables of images in registries. Each image is read once and not once a run, because a
// registry may count that as a pull. Thread-safe.
class RegistryCudaEnvs {
 public:
  // The variables of `pinned_reference` for the processor `arch`. Nothing if they cannot be read.
  // The only error is that the answer has yet to come.
  absl::StatusOr<std::optional<v1::CudaEnv>> Get(const Registries& registries, PlanningCalls& calls,
                                                 const std::string& pinned_reference,
                                                 const std::string& arch);

 private:
  absl::Mutex mutex_;
  std::map<std::string, v1::CudaEnv> envs_ ABSL_GUARDED_BY(mutex_);
};

// Notes in `need` that the job has the image `name`, which is yet to be read and may therefore let
// its wheels run on an older driver. So may the images of a job that starts containers of its own.
void ExpectImageCuda(const std::string& name, HostRequirements& need);

// The job's request for devices, with what `image` says about the driver. An image that cannot be
// read is no error, since an agent may be able to pull what the server cannot reach.
absl::StatusOr<v1::AcceleratorRequest> WithImageCuda(const PlanDeps& deps, Registries& registries,
                                                     RunPins& pins, const v1::Image& image,
                                                     const HostRequirements& need);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_IMAGE_CUDA_H_
