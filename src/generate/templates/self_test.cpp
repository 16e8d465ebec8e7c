// The known-answer check. Inputs come from seeds, so an answer is one hash of the interpreter's result.
#include <algorithm>
#include <cstring>

#include "launcher.h"

namespace quantloom_launcher {
namespace {

constexpr float LIMIT = 3.0f;
constexpr uint8_t FILLER = 0xff;

struct Random {
  uint32_t state;

  explicit Random(uint32_t seed) : state(seed * 2654435761u) {}

  uint32_t next() {
    state = state * 1664525u + 1013904223u;
    return state ^ state >> 16;
  }
};

// One trial's buffers, with filler between them.
struct Arena {
  std::vector<uint8_t> memory;

  // Starts a buffer `skew` bytes after an aligned address.
  quantloom_buffer start(uint64_t skew = 0) {
    memory.resize(memory.size() / 16 * 16 + 32 + skew, FILLER);
    return at(quantloom_buffer{}, memory.size());
  }

  quantloom_buffer blank(uint64_t bytes) {
    const quantloom_buffer buffer = start();
    memory.resize(memory.size() + bytes, FILLER);
    return buffer;
  }

  void push(uint64_t bits, uint32_t bytes) {
    for (uint32_t i = 0; i < bytes; ++i) memory.push_back(uint8_t(bits >> 8 * i));
  }

  quantloom_buffer blocks(const Format& format, const Trial& trial, Random& random) {
    const quantloom_buffer buffer = start(1);
    const uint32_t count = std::max(trial.experts, 1u) * trial.rows * trial.width / format.block_weights;
    for (uint32_t block = 0; block < count; ++block) {
      const uint32_t drawn = random.next();
      Random bytes(trial.wild ? drawn : format.tame_seeds[drawn % (sizeof format.tame_seeds / 4)]);
      for (uint32_t i = 0; i < format.block_bytes; ++i) push(bytes.next(), 1);
    }
    return buffer;
  }

  // The last is out of range.
  quantloom_buffer ids(uint32_t count, uint32_t bound, uint32_t bytes, Random& random) {
    const quantloom_buffer buffer = start();
    for (uint32_t i = 0; i < count; ++i) push(i + 1 < count ? random.next() % bound : bound, bytes);
    return buffer;
  }

  // Of either sign, from 1/32 to 1/8.
  quantloom_buffer activations(uint32_t count, quantloom_element element, Random& random) {
    const quantloom_buffer buffer = start();
    for (uint32_t i = 0; i < count; ++i) {
      if (element == QUANTLOOM_F32) push(0x3d000000 | (random.next() & 0x80ffffff), 4);
      if (element == QUANTLOOM_F16) push(0x2800 | (random.next() & 0x87ff), 2);
      if (element == QUANTLOOM_BF16) push(0x3d00 | (random.next() & 0x80ff), 2);
    }
    return buffer;
  }

  // A hash of words, in which all NaNs are one. Only wild blocks give them, and only as f32.
  uint64_t hash(uint64_t so_far, quantloom_buffer buffer, uint64_t bytes, bool wild) const {
    for (uint64_t i = 0; i < bytes; i += 4) {
      uint32_t word;
      std::memcpy(&word, &memory[offset_of(buffer) + i], 4);
      so_far = (so_far ^ (wild && (word & 0x7fffffff) > 0x7f800000 ? 0x7fc00000 : word)) * 0x100000001b3;
      so_far ^= so_far >> 32;
    }
    return so_far;
  }
};

quantloom_error run(Device& device, const Format& format, bool ggml_order, const Trial& trial, uint64_t answer) {
  Random random(1);
  Arena arena;
  const uint32_t results = trial.count * trial.slots;
  const uint64_t output_bytes = results * (trial.gathers ? trial.width : trial.rows) * (trial.output == QUANTLOOM_F32 ? 4 : 2);
  const quantloom_buffer output = arena.blank(output_bytes), status = arena.start();
  arena.push(0, 4);
  const quantloom_tensor tensor = {format.id, arena.blocks(format, trial, random), trial.rows, trial.width, trial.experts, 0, 0};

  Plan plan;
  if (trial.gathers) {
    const quantloom_buffer ids = arena.ids(results, trial.rows, 4 * trial.id_type, random);
    QL_TRY(plan_gather(device, {tensor, trial.id_type, ids, results, output, trial.output, status}, plan));
  } else {
    const Swiglu swiglu = {trial.gated ? arena.blocks(format, trial, random) : tensor.data, LIMIT};
    const quantloom_buffer input = arena.activations(trial.count * trial.width, trial.input, random);
    const quantloom_routing routing = {arena.ids(trial.experts ? results : 0, trial.experts, 4, random), trial.slots, status};
    quantloom_matmul_args args = {tensor, input, trial.input, trial.count, 0, output, trial.output, 0,
                                  {}, 0, ggml_order, trial.fuse_up_to};
    // The kernel that a trial takes must not depend on the device's size.
    Limits limits = device;
    if (!trial.fuse_up_to) limits.processors = 1;
    quantloom_matmul_info info;
    QL_TRY(query(limits, args, trial.experts ? &routing : nullptr, info));
    args.workspace = arena.blank(info.workspace_bytes);
    args.workspace_bytes = info.workspace_bytes;
    QL_TRY(plan_matmul(limits, args, trial.experts ? &routing : nullptr, trial.gated ? &swiglu : nullptr, plan));
  }
  arena.start();
  QL_TRY(device.trial(arena.memory, plan));

  const uint8_t* after = &arena.memory[offset_of(output) + output_bytes];
  const bool kept_within = std::all_of(after, after + 16, [](uint8_t byte) { return byte == FILLER; });
  const uint64_t hash = arena.hash(arena.hash(0xcbf29ce484222325, output, output_bytes, trial.wild), status, 4, false);
  return kept_within && hash == answer ? QUANTLOOM_OK : QUANTLOOM_ERROR_SELF_TEST;
}

}  // namespace

quantloom_error self_test(Device& device, const Format& format, quantloom_operation operation) {
  const uint64_t* answer = format.operations[operation].answers;
  for (const Trial& trial : TRIALS) {
    if (trial.gathers != (operation == QUANTLOOM_GATHER)) continue;
    QL_TRY(run(device, format, operation == QUANTLOOM_MATMUL_GGML_ORDER, trial, *answer++));
  }
  return QUANTLOOM_OK;
}

}  // namespace quantloom_launcher
