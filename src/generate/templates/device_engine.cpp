// Hands launches to the engine's own calls.
#include "launcher.h"

namespace quantloom_launcher {
namespace {

struct Engine final : Device {
  quantloom_device calls;

  quantloom_error load(const quantloom_kernel& kernel) override { return calls.load(calls.engine, &kernel); }

  quantloom_error enqueue(quantloom_stream stream, const Plan& plan) const override {
    return calls.enqueue(calls.engine, stream, plan.launches, plan.count);
  }

  quantloom_error trial(std::vector<uint8_t>& memory, Plan plan) override {
    return calls.trial(calls.engine, memory.data(), memory.size(), plan.launches, plan.count);
  }
};

}  // namespace

quantloom_error open_device(const quantloom_device& given, std::unique_ptr<Device>& device) {
  if (!given.load || !given.enqueue || !given.trial) return QUANTLOOM_ERROR_ARGUMENT;
  auto engine = std::make_unique<Engine>();
  engine->calls = given;
  engine->processors = given.processors;
  device = std::move(engine);
  return QUANTLOOM_OK;
}

}  // namespace quantloom_launcher
