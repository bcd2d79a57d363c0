#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

extern "C" __global__ void Scale(float* values, float factor) { values[threadIdx.x] *= factor; }
