// The engine's Tenstorrent back end. Its buffers last until the device is closed.
#include <map>
#include <tt-metalium/distributed.hpp>

#include "device.h"

using namespace tt::tt_metal::distributed;

// Any size will do. A multiple of 64 is fastest.
constexpr size_t PAGE_BYTES = 1152;

static struct Chip {
  std::shared_ptr<MeshDevice> device;
  std::map<const void*, std::shared_ptr<MeshBuffer>> tensors;
}* chip;

quantloom_context* open_context() {
  chip = new Chip{MeshDevice::create_unit_mesh(0), {}};
  // Every simulated core slows the others.
  const quantloom_tt_metal tt_metal = {sizeof tt_metal, chip->device.get(), /*cores=*/std::getenv("TT_METAL_SIMULATOR") ? 2u : 0u};
  quantloom_context* context;
  check(quantloom_open_tt_metal(&tt_metal, &context));
  return context;
}

void close_device() {
  chip->tensors.clear();
  chip->device->close();
  delete chip;
}

quantloom_buffer upload(const Bytes& bytes) {
  Bytes pages = bytes;
  pages.resize((bytes.size() / PAGE_BYTES + 1) * PAGE_BYTES);
  DeviceLocalBufferConfig layout;
  layout.page_size = PAGE_BYTES;
  auto tensor = MeshBuffer::create(ReplicatedBufferConfig{pages.size()}, layout, chip->device.get());
  EnqueueWriteMeshBuffer(chip->device->mesh_command_queue(), tensor, pages, /*blocking=*/true);
  chip->tensors[tensor->get_reference_buffer()] = tensor;
  return {tensor->get_reference_buffer(), 0};
}

Bytes download(quantloom_buffer buffer, size_t size) {
  std::shared_ptr<MeshBuffer>& tensor = chip->tensors.at(buffer.handle);
  Bytes pages(tensor->size());
  EnqueueReadMeshBuffer(chip->device->mesh_command_queue(), pages, tensor, /*blocking=*/true);
  return Bytes(&pages[buffer.offset], &pages[buffer.offset + size]);
}

// Launches go straight to the queue, on which a later download waits for them.
void record_and_replay(const std::function<void(quantloom_stream)>& record) { record(&chip->device->mesh_command_queue()); }
