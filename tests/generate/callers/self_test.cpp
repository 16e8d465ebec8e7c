// Runs the self-test with a mat-vec that does nothing in the kind of call that the argument names.
#include <cstdio>
#include <string>

#include "cpu-avx2/quantloom.h"

static std::string fault;

extern "C" void __real_q8_0_matvec(const uint64_t* arguments, uint32_t group, uint32_t groups);

extern "C" void __wrap_q8_0_matvec(const uint64_t* at, uint32_t group, uint32_t groups) {
  const bool is_broken = (fault == "aligned weights" && at[AT_weights] % 16 == 0) ||
                         (fault == "more than 4,096 rows" && at[AT_rows] > 4096) ||
                         (fault == "more than 4,096 weights" && at[AT_width] > 4096) ||
                         (fault == "bf16 results" && at[AT_output_element] == QUANTLOOM_BF16) ||
                         (fault == "strided results" && at[AT_output_stride] > at[AT_rows]) ||
                         (fault == "unaligned input" && at[AT_input] % 2 == 1) ||
                         (fault == "a later buffer of experts" && at[AT_first_expert] > 0);
  if (!is_broken) __real_q8_0_matvec(at, group, groups);
}

int main(int, char** arguments) {
  fault = arguments[1];
  const quantloom_device device = {};
  quantloom_context* context;
  if (quantloom_open(&device, &context)) return 1;
  const quantloom_error error = quantloom_self_test(context, QUANTLOOM_FORMAT_Q8_0, QUANTLOOM_MATMUL);
  std::printf("%s\n%s", error ? "failed" : "passed", quantloom_report(context));
  quantloom_close(context);
}
