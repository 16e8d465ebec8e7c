// One known-answer trial. Its inputs come from seeds, as the gate's do, so its answer is one hash.
#include <algorithm>

#include "plan.h"

namespace quantloom_launcher {
namespace {

// What lies around inputs and between their rows: NaN in every type.
constexpr uint8_t POISON = 0xff;
enum Fill { TAME, FLAT, WILD };
using Bytes = std::vector<uint8_t>;

struct Random {
  uint32_t state;

  explicit Random(uint32_t seed) : state(seed * 2654435761u) {}

  uint32_t word() {
    state = state * 1664525u + 1013904223u;
    return state ^ state >> 16;
  }
};

void push(Bytes& to, uint64_t bits, uint64_t bytes) {
  for (uint64_t i = 0; i < bytes; ++i) to.push_back(uint8_t(bits >> 8 * i));
}

// The different rows of weights that a trial has.
Bytes draw_weights(const Format& format, const Trial& trial, Random& random) {
  Bytes pool(trial.pool_rows * trial.width / format.block_weights * format.block_bytes);
  for (uint8_t *block = pool.data(), *end = block + pool.size(); block < end; block += format.block_bytes) {
    const uint32_t drawn = random.word();
    Random model(format.tame_seeds[(drawn >> 8) % 8]);
    for (uint32_t i = 0; i < format.block_bytes; ++i) {
      const uint32_t fixed = model.word(), any = random.word();
      block[i] = uint8_t(trial.fill == WILD ? any : format.free_bytes[i] != 'x' ? fixed : trial.fill == FLAT ? drawn : any);
    }
  }
  return pool;
}

// An f32's bits in another type, cut short rather than rounded.
uint32_t truncate(uint32_t bits, quantloom_element element) {
  const uint32_t sign = bits >> 16 & 0x8000, exponent = bits >> 23 & 255;
  if (element != QUANTLOOM_F16) return element == QUANTLOOM_F32 ? bits : bits >> 16;
  return exponent <= 112 ? sign : sign | std::min(exponent - 112, 31u) << 10 | (bits >> 13 & 0x3ff);
}

// The different rows of input.
Bytes draw_tokens(const Trial& trial, Random& random) {
  const auto element = quantloom_element(trial.input);
  Bytes pool;
  for (uint32_t token = 0; token < trial.pool_tokens; ++token) {
    for (uint32_t at = 0; at < trial.width; ++at) {
      const Pattern& pattern = PATTERNS[trial.first_pattern + (token + at / SPAN) % trial.patterns];
      const uint32_t drawn = pattern.fixed | (random.word() & pattern.free);
      push(pool, truncate(pattern.planted && at % 32 == 5 ? pattern.planted : drawn, element), size_of(element));
    }
  }
  return pool;
}

// One trial's buffers, each at its offset in one piece of memory.
struct Arena {
  Bytes memory;

  // Starts a buffer `skew` bytes after an aligned address.
  quantloom_buffer start(uint64_t skew = 0) {
    memory.resize(memory.size() / 16 * 16 + 32 + skew, POISON);
    return at(quantloom_buffer{}, memory.size());
  }

  quantloom_buffer filled(uint64_t bytes, uint8_t filler) {
    const quantloom_buffer buffer = start();
    memory.resize(memory.size() + bytes, filler);
    return buffer;
  }

  // `count` rows, `gap` bytes apart, from a pool of `distinct`. The first have each of those once.
  quantloom_buffer rows(const Bytes& pool, uint32_t count, uint32_t distinct, uint64_t skew, uint64_t gap) {
    const quantloom_buffer buffer = start(skew);
    for (uint32_t row = 0; row < count && !pool.empty(); ++row) {
      const size_t size = pool.size() / distinct, picked = row < distinct ? row : Random(row).word() % distinct;
      memory.resize(memory.size() + (row ? gap : 0), POISON);
      memory.insert(memory.end(), pool.begin() + picked * size, pool.begin() + (picked + 1) * size);
    }
    return buffer;
  }

  quantloom_buffer ids(const Trial& trial, uint32_t count, uint32_t bound) {
    const quantloom_buffer buffer = start();
    for (uint32_t i = 0; i < count; ++i) {
      uint64_t id = Random(i).word() % bound;
      if (trial.has_bad_ids) id = i == 1 ? UINT64_MAX : i == 3 ? bound : i == 4 && trial.id_words == 2 ? 1ull << 32 : id;
      push(memory, id, 4 * std::max(trial.id_words, 1u));
    }
    return buffer;
  }

  // Adds elements of that `size` to a hash. Those whose `magnitude` bits are above `infinity` are all one NaN.
  uint64_t hash(uint64_t so_far, quantloom_buffer buffer, uint64_t bytes, uint64_t size, uint32_t magnitude, uint32_t infinity) const {
    for (const uint8_t *element = &memory[offset_of(buffer)], *end = element + bytes; element < end; element += size) {
      uint32_t bits = 0;
      for (uint64_t i = 0; i < size; ++i) bits |= uint32_t(element[i]) << 8 * i;
      so_far = (so_far ^ ((bits & magnitude) > infinity ? magnitude : bits)) * 0x100000001b3;
      so_far ^= so_far >> 32;
    }
    return so_far;
  }
};

}  // namespace

quantloom_error run_trial(Device& device, const Format& format, Role role, const Kernel& kernel, const Products& helpers,
                          const Trial& trial) {
  const auto input = quantloom_element(trial.input), output = quantloom_element(trial.output);
  const bool has_weights = role == Role::GATHER || role == Role::MULTIPLY;
  const uint32_t held_rows = trial.experts ? (trial.held ? trial.held : trial.experts) * trial.rows : trial.held ? trial.held : trial.rows;
  const uint32_t jobs = trial.count * (role == Role::MULTIPLY && trial.experts ? trial.slots : 1);
  uint64_t lead = GUARD, bytes = 0;
  switch (role) {
    case Role::GATHER: bytes = (trial.id_words ? jobs : held_rows) * trial.width * size_of(output); break;
    case Role::QUANTISE: bytes = jobs * record_row_bytes(trial.width); break;
    case Role::SORT: bytes = sorted_bytes(jobs, trial.experts, trial.slots); break;
    case Role::MULTIPLY:
      lead += trial.gap * size_of(output);
      bytes = (jobs * (trial.rows + trial.gap) - trial.gap) * size_of(output);
      break;
  }

  Random random(0);
  Arena arena;
  Buffers buffers = {};
  if (has_weights) buffers.weights = arena.rows(draw_weights(format, trial, random), held_rows, trial.pool_rows, trial.weights_skew, 0);
  if (trial.is_gated) buffers.up = arena.rows(draw_weights(format, trial, random), held_rows, trial.pool_rows, trial.up_skew, 0);
  buffers.input = arena.rows(draw_tokens(trial, random), trial.count, trial.pool_tokens, trial.input_skew, trial.gap * size_of(input));
  buffers.ids = arena.ids(trial, jobs, trial.experts ? trial.experts : trial.rows);
  const quantloom_buffer guarded = arena.filled(lead + bytes + GUARD, FILLER);
  buffers.output = at(guarded, lead);
  buffers.status = arena.filled(4, 0);

  Limits limits = device;
  limits.processors = trial.processors;
  // A device that ends long loops has to be given enough workgroups.
  if (!limits.ends_long_loops) limits.max_groups = std::min(limits.max_groups, trial.max_groups);
  const quantloom_tensor tensor = {format.id, buffers.weights, trial.rows, trial.width, trial.experts, trial.first, trial.held};
  const Rows tokens = {input, trial.width + trial.gap};
  Part part;
  Plan plan;
  if (role == Role::GATHER) {
    QL_TRY(plan_gather(limits, format, kernel, tensor, quantloom_ids(trial.id_words), jobs, output, &buffers, part, plan));
  } else if (role == Role::QUANTISE) {
    QL_TRY(plan_quantise(limits, kernel, jobs, trial.width, tokens, jobs % 2, &buffers, plan));
  } else if (role == Role::SORT) {
    QL_TRY(plan_sort(limits, kernel, jobs, trial.experts, trial.slots, &buffers, plan));
  } else {
    const Matmul call = {tensor, trial.count, tokens, {output, trial.rows + trial.gap}, trial.experts != 0, trial.slots,
                         trial.is_gated != 0, trial.limit_bits, 0};
    const bool is_tiled = kernel.tile.rows;
    const Choice choice = {is_tiled || !trial.is_fused ? helpers.quantise : nullptr, is_tiled && trial.experts ? helpers.sort : nullptr, &kernel};
    buffers.workspace = arena.filled(workspace_bytes(choice, call), POISON);
    QL_TRY(plan_matmul(limits, format, choice, call, &buffers, part, plan));
  }
  arena.start();
  QL_TRY(device.trial(arena.memory, plan));

  // Records and batches are words, in which no two are alike.
  const uint64_t size = has_weights ? size_of(output) : 4;
  const uint32_t magnitude = !has_weights ? 0 : size == 4 ? 0x7fffffff : 0x7fff;
  const uint64_t hash = arena.hash(0xcbf29ce484222325, guarded, lead + bytes + GUARD, size, magnitude, truncate(0x7f800000, output));
  return arena.hash(hash, buffers.status, 4, 4, 0, 0) == trial.answer ? QUANTLOOM_OK : QUANTLOOM_ERROR_SELF_TEST;
}

}  // namespace quantloom_launcher
