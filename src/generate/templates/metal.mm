// Launches by encoding into the engine's Metal compute encoder.
#import <Metal/Metal.h>

#include <unordered_map>

#include "launcher.h"

#if __has_feature(objc_arc)
#error "Compile this file with -fno-objc-arc."
#endif

namespace quantloom_launcher {
namespace {

constexpr uint32_t USUAL_PROCESSORS = 32;
// MTLLanguageVersion3_2, which an older SDK does not name. The default follows the engine's own SDK.
constexpr NSUInteger LANGUAGE_VERSION = (3 << 16) + 2;

struct Release {
  void operator()(void* object) const { [static_cast<id>(object) release]; }
};

// An object that this holds one reference to.
template <class Id>
struct Owned {
  std::unique_ptr<void, Release> object;

  explicit Owned(Id made = nil) : object(made) {}
  Id operator*() const { return static_cast<Id>(object.get()); }
};

// The struct that follows a kernel's buffers: each argument at its natural alignment, and for a buffer its first byte.
struct Parameters {
  uint8_t bytes[8 * (16 + 24)] = {};
  size_t size = 0;

  explicit Parameters(const Launch& launch) {
    launch.visit([&](quantloom_buffer start) { add(start.offset, 8); }, [&](uint64_t bits, bool is_size) { add(bits, is_size ? 8 : 4); });
    size = (size + 7) / 8 * 8;
  }

  void add(uint64_t value, size_t width) {
    size = (size + width - 1) / width * width;
    std::memcpy(bytes + size, &value, width);
    size += width;
  }
};

struct Metal final : Device {
  Owned<id<MTLDevice>> gpu;
  Owned<id<MTLCommandQueue>> queue;
  std::unordered_map<const quantloom_kernel*, Owned<id<MTLComputePipelineState>>> pipelines;

  quantloom_error compile(const quantloom_kernel& kernel) {
    NSError* error = nil;
    const auto rejected = [&] { return refuse(QUANTLOOM_ERROR_DEVICE, error ? error.localizedDescription.UTF8String : ""); };
    const Owned<MTLCompileOptions*> options([MTLCompileOptions new]);
    [*options setLanguageVersion:MTLLanguageVersion(LANGUAGE_VERSION)];
    NSString* source = [NSString stringWithUTF8String:static_cast<const char*>(kernel.code)];
    const Owned<id<MTLLibrary>> library([*gpu newLibraryWithSource:source options:*options error:&error]);
    if (!*library) return rejected();
    const Owned<id<MTLFunction>> function([*library newFunctionWithName:[NSString stringWithUTF8String:kernel.entry]]);
    if (!*function) return rejected();
    Owned<id<MTLComputePipelineState>> pipeline([*gpu newComputePipelineStateWithFunction:*function error:&error]);
    if (!*pipeline) return rejected();
    const NSUInteger limit = [*pipeline maxTotalThreadsPerThreadgroup];
    if (kernel.threads > limit) {
      return refuse(QUANTLOOM_ERROR_TOO_LARGE, "it has " + std::to_string(kernel.threads) + " threads, and its registers allow " + std::to_string(limit));
    }
    pipelines[&kernel] = std::move(pipeline);
    return QUANTLOOM_OK;
  }

  quantloom_error load(const quantloom_kernel& kernel) override {
    if (!kernel.code) return refuse(QUANTLOOM_ERROR_DEVICE, "the library was built without QUANTLOOM_EMBEDS_SOURCES");
    if (@available(macOS 15.0, iOS 18.0, *)) {
      @autoreleasepool {
        return compile(kernel);
      }
    }
    return refuse(QUANTLOOM_ERROR_DEVICE, "Metal 3.2 needs macOS 15 or iOS 18");
  }

  quantloom_error enqueue(quantloom_stream stream, const Plan& plan) const override {
    const auto encoder = static_cast<id<MTLComputeCommandEncoder>>(stream);
    if (!encoder) return QUANTLOOM_ERROR_ARGUMENT;
    // All that can fail comes first, so that a failed call encodes nothing.
    for (uint32_t index = 0; index < plan.count; ++index) {
      const Launch& launch = plan.launches[index];
      for (uint32_t i = 0; i < launch.buffer_count; ++i) {
        const auto& [start, bytes, is_stand_in] = launch.buffers[i];
        if (!start.handle) return QUANTLOOM_ERROR_ARGUMENT;
        const uint64_t length = [static_cast<id<MTLBuffer>>(start.handle) length];
        if (!is_stand_in && (start.offset > length || bytes > length - start.offset)) return QUANTLOOM_ERROR_SHAPE;
      }
    }
    for (uint32_t index = 0; index < plan.count; ++index) {
      const Launch& launch = plan.launches[index];
      const Parameters parameters(launch);
      [encoder setComputePipelineState:*pipelines.at(launch.kernel)];
      for (uint32_t i = 0; i < launch.buffer_count; ++i) {
        [encoder setBuffer:static_cast<id<MTLBuffer>>(launch.buffers[i].start.handle) offset:0 atIndex:i];
      }
      [encoder setBytes:parameters.bytes length:parameters.size atIndex:launch.buffer_count];
      [encoder dispatchThreadgroups:MTLSizeMake(launch.groups, 1, 1) threadsPerThreadgroup:MTLSizeMake(launch.kernel->threads, 1, 1)];
      if (encoder.dispatchType == MTLDispatchTypeConcurrent) [encoder memoryBarrierWithScope:MTLBarrierScopeBuffers];
    }
    return QUANTLOOM_OK;
  }

  quantloom_error trial(std::vector<uint8_t>& memory, Plan& plan) override {
    @autoreleasepool {
      const Owned<id<MTLBuffer>> arena([*gpu newBufferWithBytes:memory.data() length:memory.size() options:MTLResourceStorageModeShared]);
      const id<MTLCommandBuffer> commands = [*queue commandBuffer];
      if (!*arena || !commands) return QUANTLOOM_ERROR_DEVICE;
      for (uint32_t i = 0; i < plan.count; ++i) {
        for (auto& buffer : plan.launches[i].buffers) buffer.start.handle = *arena;
      }
      const id<MTLComputeCommandEncoder> encoder = [commands computeCommandEncoder];
      const quantloom_error error = enqueue(encoder, plan);
      [encoder endEncoding];
      QL_TRY(error);
      [commands commit];
      [commands waitUntilCompleted];
      if (commands.status != MTLCommandBufferStatusCompleted) return QUANTLOOM_ERROR_DEVICE;
      std::memcpy(memory.data(), [*arena contents], memory.size());
      return QUANTLOOM_OK;
    }
  }
};

quantloom_error open_metal(const quantloom_metal* sized, std::unique_ptr<Device>& device) {
  quantloom_metal given;
  QL_TRY(read_sized(sized, given));
  if (!given.device || !given.queue) return QUANTLOOM_ERROR_ARGUMENT;
  auto metal = std::make_unique<Metal>();
  metal->gpu.object.reset([static_cast<id>(given.device) retain]);
  metal->queue.object.reset([static_cast<id>(given.queue) retain]);
  metal->shared_bytes = uint32_t([*metal->gpu maxThreadgroupMemoryLength]);
  metal->processors = given.processors ? given.processors : USUAL_PROCESSORS;
  device = std::move(metal);
  return QUANTLOOM_OK;
}

}  // namespace
}  // namespace quantloom_launcher

quantloom_error quantloom_open_metal(const quantloom_metal* metal, quantloom_context** context) {
  return quantloom_launcher::open_context(metal, context, [&](auto& device) { return quantloom_launcher::open_metal(metal, device); });
}
