// Checks the launcher's refusals, then prints its launches: caller PROCESSORS [TOKENS SLOTS ROWS WIDTH]...
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "acme/metal/acme_quantloom.h"
#include "plain/metal/launcher/launcher.h"

#define EXPECT(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::exit(1)

// A product that is good but for one change.
#define EXPECT_PRODUCT(change, error)                                                             \
  {                                                                                               \
    quantloom_matmul_args args = product(4, 0, 8, 4096);                                          \
    change;                                                                                       \
    quantloom_launcher::Plan plan;                                                                \
    EXPECT(quantloom_launcher::plan_matmul(*device, args, nullptr, nullptr, plan) == (error)); \
  }

static int handle;
static const quantloom_buffer BUFFER = {&handle, 0};

static quantloom_matmul_args product(uint64_t tokens, uint64_t slots, uint64_t rows, uint64_t width) {
  quantloom_matmul_args args = {};
  args.weights = {QUANTLOOM_FORMAT_Q8_0, BUFFER, rows, width, slots ? 128u : 0u, 0, 0};
  args.input = args.output = args.workspace = BUFFER;
  args.input_rows = tokens;
  args.workspace_bytes = 1 << 30;
  return args;
}

static void print(const quantloom_launcher::Plan& plan) {
  for (uint32_t i = 0; i < plan.count; ++i) {
    const quantloom_launch& launch = plan.launches[i];
    EXPECT(launch.buffer_count == std::strspn(launch.kernel->parameters, "io"));
    EXPECT(launch.buffer_count + launch.scalar_count == std::strlen(launch.kernel->parameters));
    std::printf("%s %u\n", launch.kernel->entry, launch.groups);
  }
  if (plan.count > 1 && plan.launches[0].scalars[4]) std::puts("early");
  if (plan.count == 3) std::printf("%llu bytes of batches\n", (unsigned long long)plan.launches[1].buffers[1].bytes);
}

static void check_refusals(const quantloom_launcher::Device* device) {
  EXPECT_PRODUCT(, QUANTLOOM_OK);
  EXPECT_PRODUCT(args.input_rows = 0, QUANTLOOM_OK);
  EXPECT_PRODUCT(args.weights.data.offset = args.input.offset = 17, QUANTLOOM_OK);
  EXPECT_PRODUCT(args.weights.format = QUANTLOOM_FORMAT_Q4_K, QUANTLOOM_ERROR_UNSUPPORTED);
  EXPECT_PRODUCT(args.weights.width = 48, QUANTLOOM_ERROR_SHAPE);
  EXPECT_PRODUCT(args.weights.width = 0, QUANTLOOM_ERROR_SHAPE);
  EXPECT_PRODUCT(args.weights.rows = 0, QUANTLOOM_ERROR_SHAPE);
  EXPECT_PRODUCT(args.weights.experts = 2, QUANTLOOM_ERROR_SHAPE);
  EXPECT_PRODUCT(args.weights.first = 1, QUANTLOOM_ERROR_SHAPE);
  EXPECT_PRODUCT(args.input_stride = 4095, QUANTLOOM_ERROR_SHAPE);
  EXPECT_PRODUCT(args.output_stride = 7, QUANTLOOM_ERROR_SHAPE);
  EXPECT_PRODUCT(args.weights.rows = (1ull << 32) + 8, QUANTLOOM_ERROR_TOO_LARGE);
  EXPECT_PRODUCT(args.input_rows = 1ull << 31, QUANTLOOM_ERROR_TOO_LARGE);
  EXPECT_PRODUCT(args.input_stride = 1ull << 63, QUANTLOOM_ERROR_TOO_LARGE);
  EXPECT_PRODUCT(args.output = {}, QUANTLOOM_ERROR_ARGUMENT);
  EXPECT_PRODUCT(args.output_element = quantloom_element(3), QUANTLOOM_ERROR_ARGUMENT);
  EXPECT_PRODUCT(args.output.offset = 2, QUANTLOOM_ERROR_ALIGNMENT);
  EXPECT_PRODUCT((args.workspace.offset = 8, args.fuse_up_to = 1), QUANTLOOM_ERROR_ALIGNMENT);
  EXPECT_PRODUCT((args.workspace_bytes = 16, args.fuse_up_to = 1), QUANTLOOM_ERROR_WORKSPACE);
  EXPECT_PRODUCT((args.workspace_bytes = 0, args.fuse_up_to = 4 * 4096), QUANTLOOM_OK);
}

int main(int count, char** words) {
  const auto number = [&](int index) { return uint64_t(std::atoll(words[index])); };
  // A device that runs nothing.
  const quantloom_device idle = {
      nullptr, uint32_t(number(1)), [](void*, const quantloom_kernel*) { return QUANTLOOM_OK; },
      [](void*, quantloom_stream, const quantloom_launch*, uint32_t) { return QUANTLOOM_OK; },
      [](void*, void*, uint64_t, const quantloom_launch*, uint32_t) { return QUANTLOOM_OK; }};
  quantloom_context* context;
  EXPECT(quantloom_open(&idle, &context) == QUANTLOOM_OK);
  const quantloom_matmul_args good = product(1, 0, 8, 32);
  EXPECT(quantloom_self_test(context, QUANTLOOM_FORMAT_Q8_0, QUANTLOOM_GATHER) == QUANTLOOM_ERROR_SELF_TEST);
  EXPECT(quantloom_self_test(context, QUANTLOOM_FORMAT_Q8_0, QUANTLOOM_MATMUL) == QUANTLOOM_ERROR_SELF_TEST);
  EXPECT(quantloom_self_test(context, QUANTLOOM_FORMAT_Q4_0, QUANTLOOM_MATMUL) == QUANTLOOM_ERROR_UNSUPPORTED);
  EXPECT(quantloom_matmul(context, nullptr, &good) == QUANTLOOM_ERROR_UNTESTED);
  EXPECT(quantloom_swiglu(context, nullptr, &good, nullptr, BUFFER, NAN) == QUANTLOOM_ERROR_ARGUMENT);
  EXPECT(quantloom_swiglu(context, nullptr, &good, nullptr, BUFFER, -1) == QUANTLOOM_ERROR_ARGUMENT);
  EXPECT(acme_quantloom_format_named("q8_0") == ACME_QUANTLOOM_FORMAT_Q8_0);
  EXPECT(quantloom_format_named("q8_") == QUANTLOOM_NO_FORMAT);
  quantloom_close(context);

  std::unique_ptr<quantloom_launcher::Device> device;
  EXPECT(quantloom_launcher::open_device(idle, device) == QUANTLOOM_OK);
  check_refusals(device.get());
  for (int at = 2; at < count; at += 4) {
    const quantloom_matmul_args args = product(number(at), number(at + 1), number(at + 2), number(at + 3));
    const quantloom_routing routing = {BUFFER, number(at + 1), BUFFER};
    const quantloom_tensor table = product(1, 0, 1, number(at + 3)).weights;
    const quantloom_gather_args gather = {table, QUANTLOOM_IDS_I32, BUFFER, number(at), BUFFER, QUANTLOOM_F32, BUFFER};
    quantloom_launcher::Plan plans[2];
    EXPECT(quantloom_launcher::plan_gather(*device, gather, plans[0]) == QUANTLOOM_OK);
    EXPECT(quantloom_launcher::plan_matmul(*device, args, number(at + 1) ? &routing : nullptr, nullptr, plans[1]) == QUANTLOOM_OK);
    for (const auto& plan : plans) print(plan);
  }

  // A device too small for the tiles falls back to the mat-vec.
  device->shared_bytes = 1024;
  quantloom_matmul_info info;
  EXPECT(quantloom_launcher::query(*device, product(512, 0, 8, 4096), nullptr, info) == QUANTLOOM_OK);
  EXPECT(!std::strcmp(info.kernel->entry, "q8_0_matvec"));
}
