// y = a * x + y on an AMD GPU, behind a C interface for ctypes.

#include <hip/hip_runtime.h>

namespace {

constexpr unsigned kBlockSize = 256;

__global__ void SaxpyKernel(float a, const float* x, float* y, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = a * x[i] + y[i];
}

hipError_t Launch(float a, const float* x, float* y, unsigned count, float* device) {
  const size_t bytes = count * sizeof(float);
  hipError_t error = hipMemcpy(device, x, bytes, hipMemcpyHostToDevice);
  if (error != hipSuccess) return error;
  error = hipMemcpy(device + count, y, bytes, hipMemcpyHostToDevice);
  if (error != hipSuccess) return error;
  const unsigned blocks = (count + kBlockSize - 1) / kBlockSize;
  SaxpyKernel<<<blocks, kBlockSize>>>(a, device, device + count, count);
  error = hipGetLastError();
  if (error != hipSuccess) return error;
  return hipMemcpy(y, device + count, bytes, hipMemcpyDeviceToHost);
}

}  // namespace

extern "C" int saxpy_device_count() {
  int count = 0;
  return hipGetDeviceCount(&count) == hipSuccess ? count : 0;
}

// Returns null, or what went wrong.
extern "C" const char* saxpy_run(float a, const float* x, float* y, unsigned count) {
  float* device = nullptr;
  hipError_t error = hipMalloc(&device, 2 * sizeof(float) * count);
  if (error != hipSuccess) return hipGetErrorString(error);
  error = Launch(a, x, y, count, device);
  static_cast<void>(hipFree(device));
  return error == hipSuccess ? nullptr : hipGetErrorString(error);
}
