#include "common/wheel/bundled.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/wheel/name.h"
#include "common/wheel/pattern.h"

namespace buildml::wheel {
namespace {

// The shortest project or package name that marks a library as the project's own by being its
// prefix. Shorter names match too many by chance.
constexpr size_t kShortestOwnName = 3;

const Pattern kVendorLibrary(
    R"(lib(cublas(Lt|mp)?|cudnn(_(adv|cnn|engines|graph|heuristic|ops)\w*)?|cufft(w|Mp)?|curand)"
    R"(|cusolver(Mg|Mp)?|cusparse(Lt)?|cudss|cutensor(Mg|Mp|net)?|custatevec|cudensitymat|cufile)"
    R"(|cupti|nccl|npp(c|s|i[a-z]{1,3})|nvblas|nvcomp|nvinfer\w*|nvjpeg(2k)?|nvshmem(_host)?)"
    R"(|roc(alution|blas|fft(-device-\w+)?|rand|shmem|solver|sparse)|rccl|MIOpen|amdhip64)"
    R"(|hip(blas(lt)?|fft|rand|solver|sparse(lt)?|tensor)|hsa-runtime64|aotriton\w*)"
    R"(|magma|torch_(cuda|hip)\w*|onnxruntime_providers_\w+)"
    R"()(-[0-9a-f]{8})?\.so(\..*)?)");
// Matches files in the folders from which ROCm's libraries load their kernels. The group is the
// library's name.
const Pattern kVendorKernels(R"((?:.*/)?(rocblas|hipblaslt|hipsparselt)/library/.*)");
// Matches libraries that auditwheel copied in. It adds a hash to each one's name, and puts it in
// NAME.libs unless told otherwise.
const Pattern kGrafted(R"([^/]*\.libs/.*|(.*/)?(lib|\.libs/)[^/]*-[0-9a-f]{8}\.so(\.[^/]*)?)");
// Words that tell builds of one project apart, as in "nvidia-cublas-cu12" and "faiss-gpu".
const Pattern kQualifier(R"(nvidia|amd|gpu|hip|(cu|cuda|rocm)\d*x?|nightly|src|libs?)");

std::string CoreName(absl::string_view name) {
  const std::string normal = NormalizeProject(name);
  std::string core;
  for (const absl::string_view word : absl::StrSplit(normal, '-')) {
    if (!kQualifier.Matches(word)) core.append(word.data(), word.size());
  }
  return std::string(absl::StripPrefix(core, "lib"));
}

bool IsNamedAfter(absl::string_view library, absl::string_view owner) {
  return owner.size() >= kShortestOwnName && absl::StartsWith(library, owner);
}

}  // namespace

BundledFiles::BundledFiles(absl::string_view project, const std::vector<ZipEntry>& entries)
    : project_(CoreName(project)) {
  for (const ZipEntry& entry : entries) {
    const absl::string_view path = entry.name;
    const size_t slash = path.find('/');
    if (slash != absl::string_view::npos && path.substr(slash) == "/__init__.py") {
      packages_.insert(CoreName(path.substr(0, slash)));
    }
  }
}

bool BundledFiles::Contains(absl::string_view path) const {
  if (std::string vendor; kVendorKernels.Matches(path, &vendor)) return vendor != project_;
  const absl::string_view file = path.substr(path.rfind('/') + 1);
  const std::string library = CoreName(file.substr(0, file.find('.')));
  if (IsNamedAfter(library, project_)) return false;
  // A vendor's library is bundled even if it is named after one of the wheel's packages, since a
  // plug-in may install into the package of the framework whose library it bundles.
  if (kVendorLibrary.Matches(file)) return true;
  if (!kGrafted.Matches(path)) return false;
  for (size_t size = kShortestOwnName; size <= library.size(); ++size) {
    if (packages_.contains(library.substr(0, size))) return false;
  }
  return true;
}

}  // namespace buildml::wheel
