// Takes the place of the C++ example's engine.cpp, and runs the kernels of tests/generate/own.rs on any of its back ends.
#include <cstring>

#include "device.h"

#define EXPECT(holds) require(holds, #holds)

template <class T>
static Bytes bytes_of(std::initializer_list<T> values) {
  return Bytes(reinterpret_cast<const uint8_t*>(values.begin()), reinterpret_cast<const uint8_t*>(values.end()));
}

static quantloom_range range_of(const Bytes& bytes) { return {upload(bytes), bytes.size()}; }

int main() {
  quantloom_context* context = open_context();
  const quantloom_range input = range_of(bytes_of({9.0f, 9.0f, 1.0f, -2.0f, 0.5f})), output = range_of(Bytes(12)), integers = range_of(Bytes(12));
  // Two blocks of IQ4_NL. Their scales are 1 and 2, and their last weights are the first level and the last.
  Bytes blocks(36);
  blocks[1] = 0x3c, blocks[19] = 0x40, blocks[35] = 0xf0;
  const quantloom_range table = range_of(blocks), weights = range_of(Bytes(8));

  EXPECT(quantloom_kernel_mixed(context, {}, 2, 3, input, -5, output, 1.5f, 2, integers) == QUANTLOOM_ERROR_UNTESTED);
  check(quantloom_self_test_kernel(context, "mixed", QUANTLOOM_NO_FORMAT));
  check(quantloom_self_test_kernel(context, "last_weight", QUANTLOOM_FORMAT_IQ4_NL));
  EXPECT(quantloom_self_test_kernel(context, "broken", QUANTLOOM_NO_FORMAT) == QUANTLOOM_ERROR_SELF_TEST);
  EXPECT(quantloom_self_test_kernel(context, "last_weight", QUANTLOOM_NO_FORMAT) == QUANTLOOM_ERROR_UNSUPPORTED);
  EXPECT(quantloom_self_test_kernel(context, nullptr, QUANTLOOM_NO_FORMAT) == QUANTLOOM_ERROR_ARGUMENT);

  record_and_replay([&](quantloom_stream stream) {
    const auto last_weight = [&](quantloom_format format, uint32_t groups, quantloom_range from) {
      return quantloom_format_kernel_last_weight(context, stream, format, groups, from, weights);
    };
    check(quantloom_kernel_mixed(context, stream, 2, 3, input, -5, output, 1.5f, 2, integers));
    check(last_weight(QUANTLOOM_FORMAT_IQ4_NL, 2, table));
    check(last_weight(QUANTLOOM_FORMAT_IQ4_NL, 0, table));
    EXPECT(quantloom_kernel_broken(context, stream, 2, 3, input, 0, output, 0, 0, integers) == QUANTLOOM_ERROR_UNTESTED);
    EXPECT(last_weight(QUANTLOOM_FORMAT_Q4_K, 1, table) == QUANTLOOM_ERROR_UNTESTED);
    EXPECT(last_weight(QUANTLOOM_FORMAT_Q8_0, 1, table) == QUANTLOOM_ERROR_UNSUPPORTED);
    EXPECT(last_weight(QUANTLOOM_FORMAT_IQ4_NL, 1, {}) == QUANTLOOM_ERROR_ARGUMENT);
    EXPECT(last_weight(QUANTLOOM_FORMAT_IQ4_NL, 1, {table.start, 0}) == QUANTLOOM_ERROR_SHAPE);
    EXPECT(last_weight(QUANTLOOM_FORMAT_IQ4_NL, UINT32_MAX, table) == QUANTLOOM_ERROR_TOO_LARGE);
#if defined(QUANTLOOM_TARGET_METAL) || defined(QUANTLOOM_TARGET_TENSTORRENT)
    EXPECT(last_weight(QUANTLOOM_FORMAT_IQ4_NL, 1, {table.start, 1 << 20}) == QUANTLOOM_ERROR_SHAPE);
#endif
  });
  EXPECT(download(output.start, 12) == bytes_of({1.5f, -3.0f, 0.75f}));
  EXPECT(download(integers.start, 12) == bytes_of({-5, -4, -3}));
  EXPECT(download(weights.start, 8) == bytes_of({-127.0f, 226.0f}));
  std::printf("%s", quantloom_report(context));
  quantloom_close(context);
  close_device();
}
