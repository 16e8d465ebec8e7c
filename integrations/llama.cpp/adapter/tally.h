// Counts what ran where, for ggml_quantloom_count and ggml_quantloom_report.
#pragma once

#include "call.h"

namespace ggml_quantloom {

void count_layer(const Layer& layer, bool captured);
void count_gather(const ggml_tensor* node, bool captured);
void count_refusal(const ggml_tensor* node, Refusal refusal);

}  // namespace ggml_quantloom
