#include "call.h"

namespace ggml_quantloom {
namespace {

constexpr Refusal NO_KERNELS = "no kernels were generated for the format";

quantloom_format format_of(const ggml_tensor* tensor) { return quantloom_format_named(ggml_type_name(tensor->type)); }

std::optional<quantloom_element> element_of(const ggml_tensor* tensor) {
  if (tensor->type == GGML_TYPE_F32) return QUANTLOOM_F32;
  if (tensor->type == GGML_TYPE_F16) return QUANTLOOM_F16;
  if (tensor->type == GGML_TYPE_BF16) return QUANTLOOM_BF16;
  return {};
}

bool has_plain_rows(const ggml_tensor* tensor) { return tensor->nb[0] == ggml_type_size(tensor->type); }

// The bytes from one index to the next, if the dimensions from `first` on can be taken as one. 0 if it has one index.
std::optional<size_t> even_stride(const ggml_tensor* tensor, int first) {
  size_t stride = 0, count = 1;
  for (int d = first; d < GGML_MAX_DIMS; count *= tensor->ne[d++]) {
    if (tensor->ne[d] == 1) continue;
    if (count == 1) stride = tensor->nb[d];
    if (!stride || tensor->nb[d] != stride * count) return {};
  }
  return stride;
}

bool overlap(const ggml_tensor* a, const ggml_tensor* b) {
  if (!a || !b) return false;
  const auto start = [](const ggml_tensor* tensor) { return reinterpret_cast<uintptr_t>(tensor->data); };
  return start(a) < start(b) + ggml_nbytes(b) && start(b) < start(a) + ggml_nbytes(a);
}

// ggml's allocator knows of a layer only if the graph was arranged.
bool writes_what_it_reads(const Layer& layer) {
  for (const Branch& branch : layer.branches) {
    const ggml_tensor* result = branch.result;
    if (overlap(result, layer.input()) || overlap(result, layer.ids()) || (layer.up && overlap(result, layer.up->weights()))) return true;
    if (overlap(result, layer.residual) && result->data != layer.residual->data) return true;
    for (const Branch& other : layer.branches) {
      if (overlap(result, other.weights()) || (&other != &branch && overlap(result, other.result))) return true;
    }
  }
  return false;
}

Refusal describe_branch(const Branch& branch, quantloom_weights& weights) {
  // The model asks for finer activations than eight bits.
  const int32_t precision = branch.product->op_params[3];
  if (precision != GGML_PREC_UNDEFINED && precision < GGML_PREC_Q8) return "its activations may not be quantised";
  const ggml_tensor* tensor = branch.weights();
  weights.size = sizeof weights;
  weights.format = format_of(tensor);
  if (!weights.format) return NO_KERNELS;
  const auto matrix_stride = even_stride(tensor, 2);
  if (!has_plain_rows(tensor) || !tensor->nb[1] || !matrix_stride) return "its weights are not evenly spaced";
  weights.data = static_cast<const char*>(tensor->data) + branch.first_row * tensor->nb[1];
  weights.rows = branch.rows;
  weights.row_stride = tensor->nb[1];
  weights.matrix_stride = *matrix_stride;
  if (branch.scale) {
    weights.scale = branch.scale->data;
    weights.scale_per_matrix = branch.scale->ne[1] > 1;
  }
  if (branch.bias) {
    weights.bias = static_cast<const float*>(branch.bias->data) + branch.first_row;
    weights.bias_per_matrix = branch.bias->ne[1] > 1;
  }
  return nullptr;
}

Refusal describe_input(const Layer& layer, quantloom_layer_args& args) {
  const ggml_tensor *input = layer.input(), *ids = layer.ids(), *weights = layer.branches[0].weights();
  const auto element = element_of(input);
  const auto stride = even_stride(input, 1);
  if (!element) return "its input is not f32, f16 or bf16";
  if (!has_plain_rows(input) || !stride || *stride % input->nb[0]) return "its input's rows are not evenly spaced";
  args.input = input->data;
  args.input_element = *element;
  args.input_stride = *stride / input->nb[0];
  args.width = input->ne[0];
  const int64_t matrices = weights->ne[2] * weights->ne[3];
  if (!ids) {
    // Each matrix has to meet one run of consecutive rows.
    if (weights->ne[2] > 1 && weights->ne[3] != input->ne[3]) return "its weights are broadcast over the outer dimension";
    args.tokens = ggml_nrows(input);
    args.matrices = matrices > 1 ? matrices : 0;
    return nullptr;
  }
  const auto ids_stride = even_stride(ids, 1);
  if (!has_plain_rows(ids) || !ids_stride || *ids_stride % sizeof(int32_t)) return "its ids are not evenly spaced";
  if (input->ne[1] != 1 && input->ne[1] != ids->ne[0]) return "its input has a row for some slots but not all";
  args.tokens = ids->ne[1];
  args.matrices = matrices;
  args.ids = ids->data;
  args.slots = ids->ne[0];
  args.ids_stride = *ids_stride / sizeof(int32_t);
  args.input_per_slot = input->ne[1] > 1;
  return nullptr;
}

}  // namespace

Refusal describe(const Layer& layer, LayerCall& call) {
  quantloom_layer_args& args = call.args;
  args.size = sizeof args;
  args.weights = call.weights;
  args.output_element = args.residual_element = QUANTLOOM_F32;
  for (const Branch& branch : layer.branches) {
    quantloom_weights& weights = call.weights[args.weights_count++];
    if (const Refusal refusal = describe_branch(branch, weights)) return refusal;
    if (branch.result->type != GGML_TYPE_F32 || !ggml_is_contiguous(branch.result)) return "its result is not contiguous f32";
    weights.output = branch.result->data;
    call.has_constant_weights &= is_constant(branch.weights());
  }
  if (layer.up) {
    if (const Refusal refusal = describe_branch(*layer.up, call.up)) return refusal;
    call.has_constant_weights &= is_constant(layer.up->weights());
    args.up = &call.up;
    args.glu = layer.glu;
    args.limit = layer.limit;
  }
  if (layer.residual) args.residual = layer.residual->data;
  if (writes_what_it_reads(layer)) return "its result overlaps an operand";
  return describe_input(layer, args);
}

Refusal describe_gather(const ggml_tensor* node, quantloom_gather_args& args) {
  const ggml_tensor *table = node->src[0], *ids = node->src[1];
  const auto element = element_of(node);
  args.table.format = format_of(table);
  if (!args.table.format) return NO_KERNELS;
  if (ggml_n_dims(table) > 2 || !ggml_is_contiguous(table) || !ggml_is_contiguous(ids)) return "its table or ids are batched or strided";
  if (!element || !ggml_is_contiguous(node)) return "its result is not contiguous floats";
  args.table.data = table->data;
  args.table.rows = table->ne[1];
  args.table.width = table->ne[0];
  args.id_type = QUANTLOOM_IDS_I32;
  args.ids = ids->data;
  args.count = ggml_nelements(ids);
  args.output = node->data;
  args.output_element = *element;
  return nullptr;
}

}  // namespace ggml_quantloom
