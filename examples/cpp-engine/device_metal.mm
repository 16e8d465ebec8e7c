// The engine's Metal back end. Its buffers last until the process ends.
#import <Metal/Metal.h>

#include "device.h"

static id<MTLDevice> gpu;
static id<MTLCommandQueue> queue;

quantloom_context* open_context() {
  gpu = MTLCreateSystemDefaultDevice();
  require(gpu, "there is no Metal device");
  queue = [gpu newCommandQueue];
  const quantloom_metal metal = {sizeof metal, gpu, queue, /*processors=*/0};
  quantloom_context* context;
  check(quantloom_open_metal(&metal, &context));
  return context;
}

quantloom_buffer upload(const Bytes& bytes) {
  const id<MTLBuffer> buffer = [gpu newBufferWithLength:bytes.size() + 1 options:MTLResourceStorageModeShared];
  require(buffer, "out of memory");
  std::copy(bytes.begin(), bytes.end(), static_cast<uint8_t*>(buffer.contents));
  return {buffer, 0};
}

Bytes download(quantloom_buffer buffer, size_t size) {
  const auto* start = static_cast<const uint8_t*>([static_cast<id<MTLBuffer>>(buffer.handle) contents]) + buffer.offset;
  return Bytes(start, start + size);
}

// A command buffer runs only once, so each run is encoded anew: on a serial encoder, then on a concurrent one.
void record_and_replay(const std::function<void(quantloom_stream)>& record) {
  for (const MTLDispatchType type : {MTLDispatchTypeSerial, MTLDispatchTypeConcurrent}) {
    @autoreleasepool {
      const id<MTLCommandBuffer> commands = [queue commandBuffer];
      const id<MTLComputeCommandEncoder> encoder = [commands computeCommandEncoderWithDispatchType:type];
      record(encoder);
      [encoder endEncoding];
      [commands commit];
      [commands waitUntilCompleted];
      require(commands.status == MTLCommandBufferStatusCompleted, "the commands failed");
    }
  }
}
