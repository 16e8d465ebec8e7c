// The engine's CUDA back end. Its buffers last until the process ends.
#include "device.h"

static void check(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }

quantloom_device open_device() {
  check(cudaSetDevice(0));
  // No kernel here writes weights, so each may start reading its own while the last one ends.
  return {/*overlap_launches=*/1};
}

quantloom_buffer upload(const Bytes& bytes) {
  void* buffer = nullptr;
  check(cudaMalloc(&buffer, bytes.size()));
  check(cudaMemcpy(buffer, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
  check(cudaDeviceSynchronize());
  return buffer;
}

Bytes download(quantloom_buffer buffer, size_t size) {
  Bytes bytes(size);
  check(cudaMemcpy(bytes.data(), buffer, size, cudaMemcpyDeviceToHost));
  return bytes;
}

void record_and_replay(const std::function<void(quantloom_stream)>& record) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  check(cudaStreamCreate(&stream));
  // In this mode, an allocation or a wait while recording is an error.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  record(stream);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&replay, graph, 0));
  for (int run = 0; run < 2; ++run) check(cudaGraphLaunch(replay, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
  check(cudaStreamDestroy(stream));
}
