// target.h on the CUDA runtime.
#include <cuda_runtime_api.h>

#include "target.h"

namespace ggml_quantloom::target {

quantloom_device options(bool overlap_launches) { return {overlap_launches}; }

bool is_capturing(void* stream) {
  cudaStreamCaptureStatus status;
  return cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &status) != cudaSuccess || status != cudaStreamCaptureStatusNone;
}

void* allocate(size_t bytes) {
  void* memory;
  return cudaMalloc(&memory, bytes) == cudaSuccess ? memory : nullptr;
}

void release(void* memory) { cudaFree(memory); }

void forget_errors() { cudaGetLastError(); }

}  // namespace ggml_quantloom::target
