// Turns allocated tensors into the arguments of quantloom's calls.
#pragma once

#include "layer.h"

namespace ggml_quantloom {

// Why something is left to ggml, as a string that lives for ever. Null if it is not.
using Refusal = const char*;

struct LayerCall {
  quantloom_layer_args args = {};  // It points to the two below.
  quantloom_weights weights[MOST_BRANCHES] = {}, up = {};
  bool has_constant_weights = true;

  LayerCall() = default;
  LayerCall(const LayerCall&) = delete;
};

// These leave the workspace and the status word unset.
Refusal describe(const Layer& layer, LayerCall& call);
Refusal describe_gather(const ggml_tensor* node, quantloom_gather_args& args);

}  // namespace ggml_quantloom
