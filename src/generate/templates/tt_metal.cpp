// Launches on the engine's tt-metal command queue. Each kernel is one workload, of which a launch changes only the arguments.
// Without this macro the file is empty, so a build with no tt-metal can still compile the whole folder.
#ifdef QUANTLOOM_TT_METAL_LAUNCHER
#include <algorithm>
#include <mutex>
#include <tt-metalium/distributed.hpp>
#include <tt-metalium/host_api.hpp>
#include <tt-metalium/tensor_accessor_args.hpp>
#include <tt-metalium/work_split.hpp>
#include <unordered_map>

#include "launcher.h"

namespace quantloom_launcher {
namespace {

namespace metal = tt::tt_metal;
namespace mesh = tt::tt_metal::distributed;

// The pages of the circular buffer, and of the launcher's own tensors.
constexpr uint32_t PAGE_BYTES = 1024;
// A buffer's argument has its tensor's page size from this bit up, and its offset below.
constexpr uint32_t PAGE_SHIFT = 40;

const metal::Buffer* tensor_of(quantloom_buffer buffer) { return static_cast<const metal::Buffer*>(buffer.handle); }

struct Loaded {
  mesh::MeshWorkload workload;
  std::shared_ptr<mesh::MeshBuffer> tables;
  // The workload owns these.
  metal::RuntimeArgsData* common;
  std::vector<metal::RuntimeArgsData*> of_cores;

  void set_arguments(const Launch& launch) {
    // Consecutive workgroups touch neighbouring bytes, so a core takes a range of them.
    const auto boundary = [&](uint64_t core) { return uint32_t(launch.groups * core / of_cores.size()); };
    for (size_t core = 0; core < of_cores.size(); ++core) {
      (*of_cores[core])[0] = boundary(core);
      (*of_cores[core])[1] = boundary(core + 1);
    }
    size_t next = 0;
    const auto push = [&](uint64_t bits, bool is_wide) {
      (*common)[next++] = uint32_t(bits);
      if (is_wide) (*common)[next++] = uint32_t(bits >> 32);
    };
    push(launch.groups, false);
    push(tables ? tables->get_reference_buffer()->address() : 0, false);
    const auto push_buffer = [&](quantloom_buffer start) {
      push(tensor_of(start)->address(), false);
      push(start.offset | uint64_t(tensor_of(start)->page_size()) << PAGE_SHIFT, true);
    };
    launch.visit(push_buffer, push);
  }
};

quantloom_error check_buffers(const Launch& launch) {
  for (uint32_t i = 0; i < launch.buffer_count; ++i) {
    const auto& [start, bytes, is_stand_in] = launch.buffers[i];
    const metal::Buffer* tensor = tensor_of(start);
    if (!tensor || !tensor->is_dram() || tensor->buffer_layout() != metal::TensorMemoryLayout::INTERLEAVED) return QUANTLOOM_ERROR_ARGUMENT;
    if (tensor->page_size() >> (64 - PAGE_SHIFT)) return QUANTLOOM_ERROR_TOO_LARGE;
    if (!is_stand_in && (start.offset > tensor->size() || bytes > tensor->size() - start.offset)) return QUANTLOOM_ERROR_SHAPE;
  }
  return QUANTLOOM_OK;
}

struct TtMetal final : Device {
  mesh::MeshDevice* chip;
  std::unordered_map<const quantloom_kernel*, std::unique_ptr<Loaded>> kernels;
  // A workload holds one launch's arguments until the queue has copied them.
  mutable std::mutex turn;

  // tt-metal reports by exceptions, whose text ends with a backtrace.
  template <class Body>
  quantloom_error explaining(Body body) {
    try {
      return body();
    } catch (const std::exception& error) {
      const std::string text = error.what();
      return refuse(QUANTLOOM_ERROR_DEVICE, text.substr(0, text.find("\nbacktrace:")));
    }
  }

  std::shared_ptr<mesh::MeshBuffer> upload(std::vector<uint8_t> bytes) const {
    bytes.resize((bytes.size() + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES);
    mesh::DeviceLocalBufferConfig pages;
    pages.page_size = PAGE_BYTES;
    pages.buffer_type = metal::BufferType::DRAM;
    auto tensor = mesh::MeshBuffer::create(mesh::ReplicatedBufferConfig{bytes.size()}, pages, chip);
    mesh::EnqueueWriteMeshBuffer(chip->mesh_command_queue(), tensor, bytes, /*blocking=*/true);
    return tensor;
  }

  quantloom_error build(const quantloom_kernel& kernel) {
    auto loaded = std::make_unique<Loaded>();
    std::vector<uint8_t> tables;
    for (uint32_t i = 0; i < kernel.table_count; ++i) {
      const auto* start = reinterpret_cast<const uint8_t*>(kernel.tables[i].words);
      tables.resize((tables.size() + 15) / 16 * 16);
      tables.insert(tables.end(), start, start + kernel.tables[i].bytes);
    }
    if (!tables.empty()) loaded->tables = upload(tables);

    const auto grid = chip->compute_with_storage_grid_size();
    const auto cores = metal::num_cores_to_corerangeset(processors, grid, /*row_wise=*/true);
    metal::Program program = metal::CreateProgram();
    metal::CircularBufferConfig l1(kernel.shared_bytes, {{0, tt::DataFormat::UInt32}});
    metal::CreateCircularBuffer(program, cores, l1.set_page_size(0, PAGE_BYTES));
    metal::DataMovementConfig config;
    config.processor = metal::DataMovementProcessor::RISCV_0;
    config.noc = metal::NOC::RISCV_0_default;
    config.compile_args = metal::TensorAccessorArgs::create_dram_interleaved().get_compile_time_args();
    const auto handle = metal::CreateKernelFromString(program, static_cast<const char*>(kernel.code), cores, config);

    std::vector<uint32_t> common(2), range(2);
    for (const char* kind = kernel.parameters; *kind; ++kind) common.resize(common.size() + (is_buffer(*kind) ? 3 : *kind == 's' ? 2 : 1));
    metal::SetCommonRuntimeArgs(program, handle, common);
    loaded->common = &metal::GetCommonRuntimeArgs(program, handle);
    for (uint32_t index = 0; index < processors; ++index) {
      const decltype(grid) core(index % grid.x, index / grid.x);
      metal::SetRuntimeArgs(program, handle, core, range);
      loaded->of_cores.push_back(&metal::GetRuntimeArgs(program, handle, core));
    }
    loaded->workload.add_program(mesh::MeshCoordinateRange(chip->shape()), std::move(program));
    kernels[&kernel] = std::move(loaded);
    return QUANTLOOM_OK;
  }

  // The JIT compiles at the first launch, which is the self-test's.
  quantloom_error load(const quantloom_kernel& kernel) override {
    if (!kernel.code) return refuse(QUANTLOOM_ERROR_DEVICE, "the library was built without QUANTLOOM_EMBEDS_SOURCES");
    return explaining([&] { return build(kernel); });
  }

  quantloom_error submit(mesh::MeshCommandQueue& queue, const Plan& plan) const {
    // Every check comes first, so that a refused call enqueues nothing.
    for (uint32_t index = 0; index < plan.count; ++index) QL_TRY(check_buffers(plan.launches[index]));
    const std::lock_guard<std::mutex> lock(turn);
    for (uint32_t index = 0; index < plan.count; ++index) {
      Loaded& loaded = *kernels.at(plan.launches[index].kernel);
      loaded.set_arguments(plan.launches[index]);
      mesh::EnqueueMeshWorkload(queue, loaded.workload, /*blocking=*/false);
    }
    return QUANTLOOM_OK;
  }

  quantloom_error enqueue(quantloom_stream stream, const Plan& plan) const override {
    try {
      return stream ? submit(*static_cast<mesh::MeshCommandQueue*>(stream), plan) : QUANTLOOM_ERROR_ARGUMENT;
    } catch (const std::exception&) {
      return QUANTLOOM_ERROR_DEVICE;
    }
  }

  quantloom_error trial(std::vector<uint8_t>& memory, Plan& plan) override {
    return explaining([&] {
      auto arena = upload(memory);
      for (uint32_t i = 0; i < plan.count; ++i) {
        for (auto& buffer : plan.launches[i].buffers) buffer.start.handle = arena->get_reference_buffer();
      }
      QL_TRY(submit(chip->mesh_command_queue(), plan));
      std::vector<uint8_t> pages(arena->size());
      mesh::EnqueueReadMeshBuffer(chip->mesh_command_queue(), pages, arena, /*blocking=*/true);
      std::copy_n(pages.begin(), memory.size(), memory.begin());
      return QUANTLOOM_OK;
    });
  }
};

quantloom_error open_tt_metal(const quantloom_tt_metal* sized, std::unique_ptr<Device>& device) {
  quantloom_tt_metal given;
  QL_TRY(read_sized(sized, given));
  auto opened = std::make_unique<TtMetal>();
  mesh::MeshDevice* chip = opened->chip = static_cast<mesh::MeshDevice*>(given.device);
  QL_TRY(opened->explaining([&] {
    if (!chip || chip->num_devices() != 1) return QUANTLOOM_ERROR_ARGUMENT;
    const auto grid = chip->compute_with_storage_grid_size();
    opened->processors = given.cores ? given.cores : uint32_t(grid.x * grid.y);
    return opened->processors <= grid.x * grid.y ? QUANTLOOM_OK : QUANTLOOM_ERROR_ARGUMENT;
  }));
  device = std::move(opened);
  return QUANTLOOM_OK;
}

}  // namespace
}  // namespace quantloom_launcher

quantloom_error quantloom_open_tt_metal(const quantloom_tt_metal* tt_metal, quantloom_context** context) {
  return quantloom_launcher::open_context(tt_metal, context, [&](auto& device) { return quantloom_launcher::open_tt_metal(tt_metal, device); });
}
#endif
