// One known-answer trial. Its inputs come from seeds, as the gate's do, so its answer is one hash.
#include <algorithm>
#include <array>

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

// The different rows of weights that a trial has, and their parts of the two side tensors. Each block is drawn with a
// header, which only a row's first keeps.
std::array<Bytes, 3> draw_weights(const Format& format, const Trial& trial, uint64_t rows, Random& random) {
  std::array<Bytes, 3> pools;
  const uint32_t blocks = trial.width / format.block_weights, parts = format.header_bytes + format.block_bytes;
  for (uint64_t block = 0; block < rows * blocks; ++block) {
    const uint32_t drawn = random.word();
    Random model(format.tame_seeds[(drawn >> 8) % 8]);
    for (uint32_t i = 0; format.free_bytes[i]; ++i) {
      const uint32_t fixed = model.word(), any = random.word();
      if (i < format.header_bytes && block % blocks) continue;
      Bytes& pool = pools[(i >= parts) + (i >= parts + format.side_bytes[0])];
      pool.push_back(uint8_t(trial.fill == WILD ? any : format.free_bytes[i] != 'x' ? fixed : trial.fill == FLAT ? drawn : any));
    }
  }
  return pools;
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

  // Runs of `count` rows from a pool of `distinct`, with a gap after each row and another after each run. The first
  // rows have each of the pool once.
  quantloom_buffer rows(const Bytes& pool, uint32_t distinct, uint64_t runs, uint64_t count, uint64_t skew, uint64_t row_gap, uint64_t run_gap) {
    const quantloom_buffer buffer = start(skew);
    for (uint32_t row = 0; row < runs * count && !pool.empty(); ++row) {
      const size_t size = pool.size() / distinct, picked = row < distinct ? row : Random(row).word() % distinct;
      memory.resize(memory.size() + (row ? row_gap + (row % count ? 0 : run_gap) : 0), POISON);
      memory.insert(memory.end(), pool.begin() + picked * size, pool.begin() + (picked + 1) * size);
    }
    return buffer;
  }

  quantloom_buffer ids(const Trial& trial, uint64_t count, uint32_t bound, bool are_distinct) {
    const quantloom_buffer buffer = start();
    for (uint32_t i = 0; i < count; ++i) {
      uint64_t id = (are_distinct ? 5 * i : Random(i).word()) % bound;
      if (trial.has_bad_ids) id = i == 1 ? UINT64_MAX : i == 3 ? bound : i == 4 && trial.id_words == 2 ? 1ull << 32 : id;
      if (i && i % trial.slots == 0) memory.resize(memory.size() + 4 * trial.layer.ids_gap, POISON);
      push(memory, id, 4 * std::max(trial.id_words, 1u));
    }
    return buffer;
  }

  // `count` elements, which go round and round the `drawn`.
  quantloom_buffer values(const uint32_t (&drawn)[VALUES], uint64_t count, quantloom_element element) {
    const quantloom_buffer buffer = start();
    for (uint64_t i = 0; i < count; ++i) push(memory, truncate(drawn[i % VALUES], element), size_of(element));
    return buffer;
  }

  // Adds elements of that `size` to a hash. Those whose `magnitude` bits are above `infinity` are all one NaN.
  uint64_t hash(uint64_t so_far, quantloom_buffer buffer, uint64_t bytes, uint64_t size, uint32_t magnitude, uint32_t infinity) const {
    for (const uint8_t *element = &memory[offset_of(buffer)], *end = element + bytes; element < end; element += size) {
      uint32_t bits = 0;
      for (uint64_t i = 0; i < size; ++i) bits |= uint32_t(element[i]) << 8 * i;
      so_far = mix(so_far, (bits & magnitude) > infinity ? magnitude : bits);
    }
    return so_far;
  }
};

// The trial as a layer, with no buffers yet. Siblings lie one after another, as if they were one matrix.
Layer describe(const Format& format, const Products& kernels, const Trial& trial) {
  Layer call = {};
  quantloom_layer_args& args = call.args;
  args.width = trial.width;
  args.matrices = trial.experts;
  args.first = trial.first;
  args.held = trial.held;
  args.input_element = quantloom_element(trial.input);
  args.tokens = trial.count;
  args.input_stride = trial.width + trial.gap;
  args.slots = trial.slots;
  args.ids_stride = trial.slots + trial.layer.ids_gap;
  args.input_per_slot = int(trial.layer.input_per_slot);
  args.has_padding = int(trial.layer.is_padded);
  args.padding = -1;
  args.glu = quantloom_glu(trial.layer.glu);
  args.residual_element = quantloom_element(trial.layer.residual);
  args.output_element = quantloom_element(trial.output);
  call.is_gated = trial.is_gated;
  call.is_routed = trial.experts && !trial.layer.is_batch;
  call.limit_bits = trial.is_gated ? trial.limit_bits : INFINITY_BITS;
  call.fuse_up_to = trial.is_fused ? UINT64_MAX : 1;
  const uint64_t all_rows = trial.rows + trial.layer.second_rows + trial.layer.third_rows;
  for (const uint32_t rows : {trial.rows, trial.is_gated ? trial.rows : trial.layer.second_rows, trial.layer.third_rows}) {
    if (!rows) continue;
    const uint32_t has = trial.layer.vectors >> 4 * call.count, gap = trial.is_gated && call.count ? trial.layer.up_row_gap : trial.layer.row_gap;
    Operand& operand = call.operands[call.count++] = {{}, &format, kernels};
    operand.given.rows = rows;
    operand.given.row_stride = format.row_bytes(trial.width) + gap;
    operand.given.matrix_stride = rows * operand.given.row_stride + trial.layer.matrix_gap;
    operand.given.scale_per_matrix = (has & flag::SCALE_PER_MATRIX) != 0;
    operand.given.bias_per_matrix = (has & flag::BIAS_PER_MATRIX) != 0;
    operand.given.output_stride = trial.gap ? all_rows + trial.gap : rows;
  }
  return call;
}

}  // namespace

quantloom_error run_trial(Device& device, const Format& format, Role role, const Kernel& kernel, const Products& helpers,
                          const Answer& answer) {
  const Trial& trial = TRIALS[answer.trial];
  // In the mat-vec's place and with no rival, a kernel is taken whatever the shape.
  Layer call = describe(format, {helpers.quantise, &kernel, helpers.sort, {}}, trial);
  quantloom_layer_args& args = call.args;
  const quantloom_element output = args.output_element;
  const bool has_weights = role == Role::GATHER || role == Role::MULTIPLY;
  const uint64_t jobs = call.jobs(), siblings = trial.layer.second_rows + trial.layer.third_rows, all_rows = trial.rows + siblings;
  const uint64_t matrices = !trial.experts ? 1 : trial.held ? trial.held : trial.experts;
  const uint64_t held_rows = !trial.experts && trial.held ? trial.held + siblings : all_rows;
  uint64_t bytes = 0;
  switch (role) {
    case Role::GATHER: bytes = (trial.id_words ? jobs : held_rows) * trial.width * size_of(output); break;
    case Role::ENCODE: bytes = div_ceil(trial.weights_skew + held_rows * format.row_bytes(trial.width), 4) * 4; break;
    case Role::QUANTISE: bytes = jobs * record_row_bytes(trial.width); break;
    case Role::SORT: bytes = sorted_bytes(jobs, trial.experts, trial.rows); break;
    case Role::MULTIPLY: bytes = jobs * (all_rows + trial.gap) * size_of(output); break;
  }

  Random random(0);
  Arena arena;
  const auto matrix = [&](bool is_there, uint64_t skew, uint64_t row_gap) {
    const auto pools = draw_weights(format, trial, is_there ? trial.pool_rows : 0, random);
    const auto place = [&](const Bytes& pool) { return arena.rows(pool, trial.pool_rows, matrices, held_rows, skew, row_gap, trial.layer.matrix_gap); };
    return std::array{place(pools[0]), place(pools[1]), place(pools[2])};
  };
  // Each is followed by its side tensors.
  const auto weights = matrix(has_weights, trial.weights_skew, trial.layer.row_gap);
  const auto up = matrix(trial.is_gated, trial.up_skew, trial.layer.up_row_gap);
  args.input = arena.rows(draw_tokens(trial, random), trial.pool_tokens, 1, call.inputs(), trial.input_skew, trial.gap * size_of(args.input_element), 0);
  args.ids = arena.ids(trial, jobs, trial.experts ? trial.experts : trial.rows, role == Role::ENCODE);
  uint32_t drawn[VALUES];
  for (uint32_t& value : drawn) value = 0x3f000000 | (random.word() & 0x80ffffff);
  const quantloom_buffer vectors = arena.values(drawn, trial.layer.vectors ? std::max(trial.experts, 1u) * all_rows + 6 : 0, QUANTLOOM_F32);
  if (trial.layer.has_residual) args.residual = arena.values(drawn, jobs * (all_rows + trial.gap), args.residual_element);
  const quantloom_buffer guarded = arena.filled(bytes + 2 * GUARD, FILLER), results = at(guarded, GUARD);
  args.status = arena.filled(4, 0);
  for (uint64_t tensor = 0, before = 0; tensor < call.count; before += call.operands[tensor++].given.rows) {
    quantloom_weights& given = call.operands[tensor].given;
    const auto find = [&](size_t part, uint64_t row_stride) { return trial.is_gated && tensor ? up[part] : at(weights[part], before * row_stride); };
    given.data = find(0, given.row_stride);
    for (size_t side = 0; side < 2; ++side) given.sides[side] = find(1 + side, trial.width / format.block_weights * format.side_bytes[side]);
    given.output = at(results, (trial.gap + before * (trial.gap ? 1 : jobs)) * size_of(output));
    if (trial.layer.vectors >> 4 * tensor & flag::SCALE) given.scale = at(vectors, 4 * (1 + tensor));
    if (trial.layer.vectors >> 4 * tensor & flag::BIAS) given.bias = at(vectors, 4 * (4 + tensor));
  }
  args.workspace = arena.start();

  Limits limits = device;
  limits.processors = trial.processors;
  // Where long loops are ended, a mat-vec has to be given enough workgroups.
  const bool is_matvec = role == Role::MULTIPLY && !kernel.tile.rows;
  if (!limits.ends_long_loops || !is_matvec) limits.max_groups = std::min(limits.max_groups, trial.max_groups);
  Sink sink;
  const quantloom_tensor table = {format.id, has_weights ? weights[0] : at(results, trial.weights_skew), trial.rows, trial.width, 0, trial.first, trial.held};
  const auto id_type = quantloom_ids(trial.id_words);
  if (role == Role::GATHER) {
    QL_TRY(plan_gather(limits, format, {table, id_type, args.ids, jobs, results, output, args.status}, &weights[1], kernel, sink));
  } else if (role == Role::ENCODE) {
    QL_TRY(plan_encode(limits, format, {0, table, id_type, args.ids, jobs, args.input, args.input_element, args.input_stride, args.status}, kernel, sink));
  } else if (role == Role::QUANTISE) {
    QL_TRY(plan_quantise(limits, kernel, args.input, {args.input_element, args.input_stride}, jobs, trial.width, jobs % 2, {results, bytes, 16}, sink));
  } else {
    QL_TRY(role == Role::SORT ? plan_sort(limits, kernel, call, trial.rows, {results, bytes, 4}, sink) : plan_layer(limits, call, sink));
  }
  arena.memory.resize(arena.memory.size() + sink.workspace_bytes, POISON);
  arena.start();
  QL_TRY(device.trial(arena.memory, sink.plan));

  // Blocks, records and batches are words, in which no two are alike.
  const uint64_t size = has_weights ? size_of(output) : 4;
  const uint32_t magnitude = !has_weights ? 0 : size == 4 ? 0x7fffffff : 0x7fff;
  const uint64_t hash = arena.hash(EMPTY_HASH, guarded, bytes + 2 * GUARD, size, magnitude, truncate(INFINITY_BITS, output));
  return arena.hash(hash, args.status, 4, 4, 0, 0) == answer.hash ? QUANTLOOM_OK : QUANTLOOM_ERROR_SELF_TEST;
}

}  // namespace quantloom_launcher
