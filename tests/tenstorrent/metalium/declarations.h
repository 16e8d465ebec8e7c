// The part of tt-metal's host API that the launcher and the C++ example use, declared for the libtt_metal.so of ttnn 0.81.1,
// which has only buffer_types.hpp of the headers. Names and signatures are Tenstorrent's (Apache-2.0). Sizes hold for that build alone.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tt-metalium/buffer_types.hpp>
#include <unordered_map>
#include <variant>
#include <vector>

// Room for an object that only the library looks into.
template <size_t Bytes>
struct Opaque {
  alignas(8) unsigned char bytes[Bytes] = {};
};

namespace tt {
struct xy_pair {
  size_t x, y;
  xy_pair(size_t column, size_t row) : x(column), y(row) {}
};
enum class DataFormat : uint8_t { UInt32 = 24 };
}  // namespace tt

namespace tt::tt_metal {

struct Buffer {
  uint32_t address() const;
  uint64_t size() const;
  uint64_t page_size() const;
  bool is_dram() const;
  TensorMemoryLayout buffer_layout() const;
};

struct BufferShardingArgs : Opaque<8> {
  BufferShardingArgs();
  ~BufferShardingArgs();
};

struct CoreRange { xy_pair first, last; };
struct CoreRangeSet { std::vector<CoreRange> ranges; };
using Cores = std::variant<xy_pair, CoreRange, CoreRangeSet>;
CoreRangeSet num_cores_to_corerangeset(uint32_t count, xy_pair grid, bool row_wise);

struct TensorAccessorArgs {
  static TensorAccessorArgs create_dram_interleaved();
  std::vector<uint32_t> get_compile_time_args() const;

  const Buffer* buffer;
  uint8_t flags;
};

enum class DataMovementProcessor { RISCV_0 };
enum NOC : uint8_t { RISCV_0_default };

struct DataMovementConfig {
  DataMovementProcessor processor = {};
  NOC noc = {};
  uint8_t noc_mode = 0;
  std::vector<uint32_t> compile_args;
  std::map<std::string, std::string> defines;
  std::unordered_map<std::string, uint32_t> named_compile_args;
  uint8_t opt_level = 1;  // -O2
  Opaque<24> no_include_paths;
};
struct ComputeConfig : Opaque<200> {};

struct CircularBufferConfig : Opaque<16384> {
  CircularBufferConfig(uint32_t bytes, const std::map<uint8_t, DataFormat>& formats);
  CircularBufferConfig& set_page_size(uint8_t index, uint32_t bytes);
};

struct RuntimeArgsData {
  uint32_t* words;
  size_t count;

  uint32_t& operator[](size_t index) {
    if (index >= count) __builtin_trap();
    return words[index];
  }
};

struct Program : Opaque<64> {
  Program(Program&&);
  ~Program();
};

Program CreateProgram();
uintptr_t CreateCircularBuffer(Program&, const Cores&, const CircularBufferConfig&);
uint32_t CreateKernelFromString(Program&, const std::string& source, const Cores&, const std::variant<DataMovementConfig, ComputeConfig>&);
void SetRuntimeArgs(const Program&, uint32_t kernel, const Cores&, std::span<const uint32_t>);
void SetCommonRuntimeArgs(const Program&, uint32_t kernel, std::span<const uint32_t>);
RuntimeArgsData& GetRuntimeArgs(const Program&, uint32_t kernel, const xy_pair& core);
RuntimeArgsData& GetCommonRuntimeArgs(const Program&, uint32_t kernel);

struct DispatchCoreConfig : Opaque<64> {};

namespace distributed {

struct MeshBuffer;
struct MeshShape;

struct MeshCommandQueue {};
struct MeshCommandQueueBase : MeshCommandQueue {
  void enqueue_write_mesh_buffer(const std::shared_ptr<MeshBuffer>&, const void* from, bool blocking);
  void enqueue_read_mesh_buffer(void* to, const std::shared_ptr<MeshBuffer>&, bool blocking);
};

struct MeshDevice {
  static std::shared_ptr<MeshDevice> create_unit_mesh(int id, size_t l1_small_bytes = 0, size_t trace_bytes = 0, size_t queues = 1,
                                                      const DispatchCoreConfig& = {}, std::span<const uint32_t> bank_remap = {},
                                                      size_t worker_l1_bytes = 0);
  MeshCommandQueue& mesh_command_queue(std::optional<uint8_t> id = {}) const;
  xy_pair compute_with_storage_grid_size() const;
  const MeshShape& shape() const;
  size_t num_devices() const;
  bool close();
};

struct ReplicatedBufferConfig { uint64_t size; };
struct ShardedBufferConfig : Opaque<48> {};

struct DeviceLocalBufferConfig {
  uint64_t page_size = 0;
  BufferType buffer_type = {};
  BufferShardingArgs sharding_args;
  Opaque<32> no_options;
};

struct MeshBuffer {
  static std::shared_ptr<MeshBuffer> create(const std::variant<ReplicatedBufferConfig, ShardedBufferConfig>&, const DeviceLocalBufferConfig&,
                                            MeshDevice*, std::optional<uint64_t> address = {});
  Buffer* get_reference_buffer() const;
  uint64_t size() const;
};

struct MeshCoordinateRange : Opaque<1024> {
  explicit MeshCoordinateRange(const MeshShape&);
};

struct MeshWorkload : Opaque<64> {
  MeshWorkload();
  ~MeshWorkload();
  void add_program(const MeshCoordinateRange&, Program&&);
};

void EnqueueMeshWorkload(MeshCommandQueue&, MeshWorkload&, bool blocking);

template <class T>
void EnqueueWriteMeshBuffer(MeshCommandQueue& queue, std::shared_ptr<MeshBuffer>& to, const std::vector<T>& from, bool blocking) {
  static_cast<MeshCommandQueueBase&>(queue).enqueue_write_mesh_buffer(to, from.data(), blocking);
}

template <class T>
void EnqueueReadMeshBuffer(MeshCommandQueue& queue, std::vector<T>& to, std::shared_ptr<MeshBuffer>& from, bool blocking) {
  static_cast<MeshCommandQueueBase&>(queue).enqueue_read_mesh_buffer(to.data(), from, blocking);
}

}  // namespace distributed
}  // namespace tt::tt_metal
