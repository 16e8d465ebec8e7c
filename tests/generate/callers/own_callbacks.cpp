// An engine with callbacks of its own, whose "device" does the work of `mixed` in tests/generate/own.rs on the host.
#include <cstdio>
#include <cstring>

#include "metal/acme_quantloom.h"

// In a trial, every buffer lies in `memory`.
static acme_quantloom_error run(void*, void* memory, const acme_quantloom_launch* launch, uint32_t count) {
  if (count != 1 || std::strcmp(launch->kernel->parameters, "uiuofso")) return ACME_QUANTLOOM_ERROR_ARGUMENT;
  const auto start = [&](int index) {
    const acme_quantloom_buffer buffer = launch->buffers[index].start;
    return static_cast<void*>(static_cast<char*>(memory ? memory : buffer.handle) + buffer.offset);
  };
  float scale;
  std::memcpy(&scale, &launch->scalars[2], sizeof scale);
  for (uint32_t at = 0; at < launch->scalars[0]; ++at) {
    static_cast<float*>(start(1))[at] = static_cast<float*>(start(0))[launch->scalars[3] + at] * scale;
    static_cast<uint32_t*>(start(2))[at] = uint32_t(launch->scalars[1]) + at;
  }
  return ACME_QUANTLOOM_OK;
}

int main() {
  const auto load = [](void*, const acme_quantloom_kernel*) { return ACME_QUANTLOOM_OK; };
  const auto trial = [](void*, void* memory, uint64_t, const acme_quantloom_launch* launch, uint32_t count) { return run(nullptr, memory, launch, count); };
  const acme_quantloom_device device = {nullptr, 1, load, run, trial};
  acme_quantloom_context* context;
  if (acme_quantloom_open(&device, &context) || acme_quantloom_self_test_kernel(context, "mixed", ACME_QUANTLOOM_NO_FORMAT)) return 1;
  float input[] = {9, 3}, output = 0;
  int32_t integer = 0;
  if (acme_quantloom_kernel_mixed(context, nullptr, 1, 1, {{input, 0}, 8}, -5, {{&output, 0}, 4}, 1.5f, 1, {{&integer, 0}, 4})) return 2;
  acme_quantloom_self_test_kernel(context, "broken", ACME_QUANTLOOM_NO_FORMAT);
  std::printf("%g %d\n%s", output, integer, acme_quantloom_report(context));
  acme_quantloom_close(context);
}
