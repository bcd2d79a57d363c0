// y = a * x + y on an NVIDIA GPU, behind a C interface for ctypes.

#include <cuda_runtime.h>

namespace {

constexpr unsigned kBlockSize = 256;

__global__ void SaxpyKernel(float a, const float* x, float* y, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = a * x[i] + y[i];
}

cudaError_t Launch(float a, const float* x, float* y, unsigned count, float* device) {
  const size_t bytes = count * sizeof(float);
  cudaError_t error = cudaMemcpy(device, x, bytes, cudaMemcpyHostToDevice);
  if (error != cudaSuccess) return error;
  error = cudaMemcpy(device + count, y, bytes, cudaMemcpyHostToDevice);
  if (error != cudaSuccess) return error;
  const unsigned blocks = (count + kBlockSize - 1) / kBlockSize;
  SaxpyKernel<<<blocks, kBlockSize>>>(a, device, device + count, count);
  error = cudaGetLastError();
  if (error != cudaSuccess) return error;
  return cudaMemcpy(y, device + count, bytes, cudaMemcpyDeviceToHost);
}

}  // namespace

extern "C" int saxpy_device_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

// Returns null, or what went wrong.
extern "C" const char* saxpy_run(float a, const float* x, float* y, unsigned count) {
  float* device = nullptr;
  cudaError_t error = cudaMalloc(&device, 2 * sizeof(float) * count);
  if (error != cudaSuccess) return cudaGetErrorString(error);
  error = Launch(a, x, y, count, device);
  static_cast<void>(cudaFree(device));
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
