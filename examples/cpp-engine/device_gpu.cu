// The engine's CUDA or HIP back end. Its buffers last until the process ends.
#include "device.h"

// The two runtimes differ only in their prefix.
#ifdef QUANTLOOM_TARGET_HIP
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#else
#define GPU(name) cuda##name
#endif

static void check(GPU(Error_t) error) { require(error == GPU(Success), GPU(GetErrorString)(error)); }

quantloom_context* open_context() {
  check(GPU(SetDevice)(0));
  // No kernel here writes weights, so each may start reading its own while the last one ends.
  const quantloom_device device = {/*overlap_launches=*/1};
  quantloom_context* context;
  check(quantloom_open(&device, &context));
  return context;
}

quantloom_buffer upload(const Bytes& bytes) {
  void* buffer = nullptr;
  check(GPU(Malloc)(&buffer, bytes.size()));
  check(GPU(Memcpy)(buffer, bytes.data(), bytes.size(), GPU(MemcpyHostToDevice)));
  check(GPU(DeviceSynchronize)());
  return buffer;
}

Bytes download(quantloom_buffer buffer, size_t size) {
  Bytes bytes(size);
  check(GPU(Memcpy)(bytes.data(), buffer, size, GPU(MemcpyDeviceToHost)));
  return bytes;
}

void record_and_replay(const std::function<void(quantloom_stream)>& record) {
  GPU(Stream_t) stream;
  GPU(Graph_t) graph;
  GPU(GraphExec_t) replay;
  check(GPU(StreamCreate)(&stream));
  // In this mode, an allocation or a wait while recording is an error.
  check(GPU(StreamBeginCapture)(stream, GPU(StreamCaptureModeGlobal)));
  record(stream);
  check(GPU(StreamEndCapture)(stream, &graph));
  check(GPU(GraphInstantiateWithFlags)(&replay, graph, 0));
  for (int run = 0; run < 2; ++run) check(GPU(GraphLaunch)(replay, stream));
  check(GPU(StreamSynchronize)(stream));
  check(GPU(GraphExecDestroy)(replay));
  check(GPU(GraphDestroy)(graph));
  check(GPU(StreamDestroy)(stream));
}
