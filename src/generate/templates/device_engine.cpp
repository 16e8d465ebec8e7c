// Hands launches to the engine's own calls.
#include <algorithm>

#include "launcher.h"

namespace quantloom_launcher {
namespace {

// A plan as a quantloom_device takes it.
struct Launches {
  quantloom_launch list[MAX_LAUNCHES] = {};

  explicit Launches(const Plan& plan) {
    for (uint32_t index = 0; index < plan.count; ++index) {
      const Launch& from = plan.launches[index];
      quantloom_launch& to = list[index] = {from.kernel, from.groups, from.buffer_count, from.scalar_count, {}, {}};
      for (uint32_t i = 0; i < from.buffer_count; ++i) to.buffers[i] = {from.buffers[i].start, from.buffers[i].bytes};
      std::copy_n(from.scalars, from.scalar_count, to.scalars);
    }
  }
};

// A plan as a quantloom_engine takes it.
struct Dispatches {
  quantloom_range ranges[MAX_LAUNCHES][16];
  quantloom_dispatch dispatches[MAX_LAUNCHES];
  const quantloom_dispatch* list[MAX_LAUNCHES];

  explicit Dispatches(const Plan& plan) {
    for (uint32_t index = 0; index < plan.count; ++index) {
      const Launch& from = plan.launches[index];
      for (uint32_t i = 0; i < from.buffer_count; ++i) {
        ranges[index][i] = {from.buffers[i].start, from.buffers[i].is_stand_in ? 0 : from.buffers[i].bytes};
      }
      dispatches[index] = {sizeof(quantloom_dispatch), from.kernel, from.groups, from.buffer_count, from.scalar_count, ranges[index], from.scalars};
      list[index] = &dispatches[index];
    }
  }
};

template <class Calls, class Handed>
struct Engine final : Device {
  Calls calls;

  quantloom_error load(const quantloom_kernel& kernel) override { return calls.load(calls.engine, &kernel); }

  quantloom_error enqueue(quantloom_stream stream, const Plan& plan) const override {
    return calls.enqueue(calls.engine, stream, Handed(plan).list, plan.count);
  }

  quantloom_error trial(std::vector<uint8_t>& memory, Plan& plan) override {
    return calls.trial(calls.engine, memory.data(), memory.size(), Handed(plan).list, plan.count);
  }
};

template <class Handed, class Calls>
quantloom_error open(const Calls& given, std::unique_ptr<Device>& device) {
  if (!given.load || !given.enqueue || !given.trial) return QUANTLOOM_ERROR_ARGUMENT;
  auto engine = std::make_unique<Engine<Calls, Handed>>();
  engine->calls = given;
  engine->processors = given.processors;
  device = std::move(engine);
  return QUANTLOOM_OK;
}

quantloom_error open_engine(const quantloom_engine* sized, std::unique_ptr<Device>& device) {
  // No binding starts further than this before its buffer.
  constexpr uint64_t SLACK = 256 + 4;
  quantloom_engine given;
  QL_TRY(read_sized(sized, given));
  QL_TRY(open<Dispatches>(given, device));
  if (given.shared_bytes) device->shared_bytes = given.shared_bytes;
  if (given.max_buffer) device->max_buffer = given.max_buffer;
  device->binding_slack = SLACK;
  return QUANTLOOM_OK;
}

}  // namespace

quantloom_error open_device(const quantloom_device& given, std::unique_ptr<Device>& device) {
  QL_TRY(open<Launches>(given, device));
  device->runs_layers = false;
  return QUANTLOOM_OK;
}

}  // namespace quantloom_launcher

quantloom_error quantloom_open_engine(const quantloom_engine* engine, quantloom_context** context) {
  return quantloom_launcher::open_context(engine, context, [&](auto& device) { return quantloom_launcher::open_engine(engine, device); });
}
