// Checks the C interface's refusals and reports, on a device that runs nothing.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "acme/metal/acme_quantloom.h"
#include "plain/metal/quantloom.h"

#define EXPECT(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::exit(1)

// A product that is good but for one change. Once it has passed every check, it is refused as untested.
#define EXPECT_PRODUCT(change, error)                                                                          \
  {                                                                                                            \
    quantloom_matmul_args args = product(4, 0, 8, 4096);                                                       \
    change;                                                                                                    \
    EXPECT(quantloom_matmul(context, nullptr, &args) == ((error) ? (error) : QUANTLOOM_ERROR_UNTESTED));       \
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

static void check_refusals(const quantloom_context* context) {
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

int main() {
  // A device that runs nothing.
  const quantloom_device idle = {
      nullptr, 132, [](void*, const quantloom_kernel*) { return QUANTLOOM_OK; },
      [](void*, quantloom_stream, const quantloom_launch*, uint32_t) { return QUANTLOOM_OK; },
      [](void*, void*, uint64_t, const quantloom_launch*, uint32_t) { return QUANTLOOM_OK; }};
  quantloom_context* context;
  EXPECT(quantloom_open(&idle, &context) == QUANTLOOM_OK);
  check_refusals(context);
  const quantloom_matmul_args good = product(1, 0, 8, 32);
  EXPECT(quantloom_self_test(context, QUANTLOOM_FORMAT_Q8_0, QUANTLOOM_GATHER) == QUANTLOOM_ERROR_SELF_TEST);
  EXPECT(quantloom_self_test(context, QUANTLOOM_FORMAT_Q8_0, QUANTLOOM_MATMUL) == QUANTLOOM_ERROR_SELF_TEST);
  EXPECT(std::strstr(quantloom_report(context), "q8_0_gather failed the trial \"a whole table\""));
  EXPECT(std::strstr(quantloom_report(context), "q8_0_matvec failed the trial \""));
  EXPECT(quantloom_self_test(context, QUANTLOOM_FORMAT_Q4_0, QUANTLOOM_MATMUL) == QUANTLOOM_ERROR_UNSUPPORTED);
  EXPECT(quantloom_matmul(context, nullptr, &good) == QUANTLOOM_ERROR_UNTESTED);
  EXPECT(quantloom_swiglu(context, nullptr, &good, nullptr, BUFFER, NAN) == QUANTLOOM_ERROR_ARGUMENT);
  EXPECT(quantloom_swiglu(context, nullptr, &good, nullptr, BUFFER, -1) == QUANTLOOM_ERROR_ARGUMENT);
  EXPECT(acme_quantloom_format_named("q8_0") == ACME_QUANTLOOM_FORMAT_Q8_0);
  EXPECT(quantloom_format_named("q8_") == QUANTLOOM_NO_FORMAT);
  quantloom_close(context);
}
