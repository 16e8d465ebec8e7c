// Runs each kind of product through the adapter and through ggml alone, and compares results and what ran where.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "ggml-cpu.h"
#include "ggml-quantloom.h"
#include "graph.h"
#include "host.h"

namespace {

// Tolerances, as parts of the largest result.
constexpr float EXACT = 0;
// ggml takes exp from the C library, and divides where we multiply by a sigmoid.
constexpr float OWN_EXP = 1e-6f;
// ggml's CPU back end looks GELU up in a table from f16 to f16.
constexpr float F16_TABLE = 2e-3f;
// For Q3_K to Q6_K ggml's scalar code keeps eight partial sums, and our default order keeps one.
constexpr float SUM_ORDER = 2e-6f;

constexpr ggml_type F32 = GGML_TYPE_F32, Q4_0 = GGML_TYPE_Q4_0, Q5_1 = GGML_TYPE_Q5_1, Q2_K = GGML_TYPE_Q2_K;
constexpr int64_t WIDTH = 512, ROWS = 44, EXPERTS = 6, SLOTS = 3;

using Tensor = ggml_tensor*;
using Outputs = std::vector<Tensor>;

Tensor input(Graph& g) { return g.activations({WIDTH, g.tokens}); }
Tensor dense(Graph& g, Tensor x, ggml_type type = Q4_0, int64_t rows = ROWS) { return ggml_mul_mat(g, g.constant(type, {WIDTH, rows}), x); }
Tensor scaled(Graph& g, Tensor y) { return ggml_mul(g, y, g.constant(F32, {1})); }
Tensor biased(Graph& g, Tensor y) { return ggml_add(g, y, g.constant(F32, {y->ne[0]})); }

// Adds a tensor that was computed before the product's input, as a model's residual is.
Tensor with_residual(Graph& g, const std::function<Tensor(Tensor)>& layer, bool residual_first = false) {
  Tensor residual = input(g), y = layer(ggml_neg(g, residual));
  return residual_first ? ggml_add(g, residual, y) : ggml_add(g, y, residual);
}

// A layer of experts, built as llama.cpp builds it.
struct Experts {
  Graph& g;
  Tensor ids, x;

  explicit Experts(Graph& graph, int64_t inputs = 1) : g(graph), ids(g.ids(EXPERTS, SLOTS)), x(g.activations({WIDTH, inputs, g.tokens})) {}
  Tensor product(ggml_type type = Q4_0, int64_t rows = ROWS) { return ggml_mul_mat_id(g, g.constant(type, {WIDTH, rows, EXPERTS}), x, ids); }
  Tensor biased(Tensor y) { return ggml_add_id(g, y, g.constant(F32, {y->ne[0], EXPERTS}), ids); }
  Tensor scaled(Tensor y) {
    Tensor scales = ggml_reshape_3d(g, g.constant(F32, {EXPERTS}), 1, EXPERTS, 1);
    return ggml_mul(g, y, ggml_get_rows(g, ggml_repeat_4d(g, scales, 1, EXPERTS, g.tokens, 1), ids));
  }
};

Tensor half(Graph& g, Tensor y, int which) {
  return ggml_view_3d(g, y, y->ne[0] / 2, y->ne[1], y->ne[2], y->nb[1], y->nb[2], which * y->nb[1] / 2);
}

// A gate of two products that `branch` makes in turn.
Tensor gated(Graph& g, ggml_glu_op op, const std::function<Tensor()>& branch) {
  Tensor up = branch(), gate = branch();
  if (op == GGML_GLU_OP_SWIGLU_OAI) return ggml_swiglu_oai(g, gate, up, 1.702f, 3);
  return op == GGML_GLU_OP_SWIGLU_CLAMP ? ggml_swiglu_clamp(g, gate, up, 3) : ggml_glu_split(g, gate, up, op);
}

Graph::Build dense_gate(ggml_glu_op op) {
  return [op](Graph& g) {
    Tensor x = input(g);
    return Outputs{gated(g, op, [&] { return dense(g, x); })};
  };
}

// Q, K and V, each used up before the graph comes to the next, so that ggml would give them the same memory.
Outputs attention(Graph& g, ggml_type v_type, bool has_bias) {
  Tensor x = input(g);
  Outputs outputs;
  for (const auto& [type, rows] : {std::pair{Q4_0, WIDTH}, {v_type, ROWS}, {Q4_0, ROWS}}) {
    Tensor y = dense(g, x, type, rows);
    outputs.push_back(ggml_cont(g, ggml_transpose(g, has_bias ? biased(g, y) : y)));
  }
  return outputs;
}

struct Case {
  const char *name, *report;
  float tolerance;
  Graph::Build build;
};

const Case CASES[] = {
    {"formats", "1 MUL_MAT mxfp4; 1 MUL_MAT q2_K; 1 MUL_MAT q4_0; 1 MUL_MAT q5_1", EXACT,
     [](Graph& g) {
       Outputs outputs;
       for (const ggml_type type : {GGML_TYPE_MXFP4, Q2_K, Q4_0, Q5_1}) outputs.push_back(dense(g, input(g), type));
       return outputs;
     }},
    {"another order of sums", "1 MUL_MAT q4_K", SUM_ORDER, [](Graph& g) { return Outputs{dense(g, input(g), GGML_TYPE_Q4_K)}; }},
    {"gather", "1 GET_ROWS q2_K", EXACT,
     [](Graph& g) {
       Tensor ids = ggml_reshape_1d(g, ggml_cont(g, g.ids(ROWS, 2)), 2 * g.tokens);
       return Outputs{ggml_get_rows(g, g.constant(Q2_K, {WIDTH, ROWS}), ids)};
     }},
    {"scale and bias", "1 MUL_MAT nvfp4 scale bias", EXACT,
     [](Graph& g) { return Outputs{biased(g, scaled(g, dense(g, input(g), GGML_TYPE_NVFP4)))}; }},
    {"a scale after the bias", "1 MUL_MAT q4_0 bias", EXACT, [](Graph& g) { return Outputs{scaled(g, biased(g, dense(g, input(g))))}; }},
    {"residual", "1 MUL_MAT q4_0 bias residual", EXACT,
     [](Graph& g) { return Outputs{with_residual(g, [&](Tensor x) { return biased(g, dense(g, x, Q4_0, WIDTH)); })}; }},
    {"a residual that becomes the output", "1 MUL_MAT q2_K residual", EXACT,
     [](Graph& g) { return Outputs{with_residual(g, [&](Tensor x) { return dense(g, x, Q2_K, WIDTH); }, true)}; }},
    {"a product with another use", "1 MUL_MAT q4_0", EXACT,
     [](Graph& g) {
       Tensor y = dense(g, input(g));
       return Outputs{biased(g, y), ggml_neg(g, y)};
     }},
    {"a product that is an output", "1 MUL_MAT q4_0", EXACT,
     [](Graph& g) {
       Tensor y = dense(g, input(g));
       return Outputs{biased(g, y), y};
     }},

    {"swiglu", "1 MUL_MAT q4_0 swiglu q4_0", OWN_EXP, dense_gate(GGML_GLU_OP_SWIGLU)},
    {"swiglu with a limit", "1 MUL_MAT q4_0 swiglu q4_0", OWN_EXP, dense_gate(GGML_GLU_OP_SWIGLU_CLAMP)},
    {"swiglu-oai", "1 MUL_MAT q4_0 swiglu-oai q4_0", OWN_EXP, dense_gate(GGML_GLU_OP_SWIGLU_OAI)},
    {"geglu", "1 MUL_MAT q4_0 geglu q4_0", F16_TABLE, dense_gate(GGML_GLU_OP_GEGLU)},
    {"a gate that the layer lacks", "1 MUL_MAT q4_0, q4_0", EXACT, dense_gate(GGML_GLU_OP_REGLU)},
    {"a whole layer of two formats", "1 MUL_MAT q2_K scale bias swiglu q5_1 bias residual", OWN_EXP,
     [](Graph& g) {
       return Outputs{with_residual(g, [&](Tensor x) {
         Tensor up = biased(g, dense(g, x, Q5_1, WIDTH));
         return ggml_swiglu_split(g, biased(g, scaled(g, dense(g, x, Q2_K, WIDTH))), up);
       })};
     }},
    {"merged gate and up", "1 MUL_MAT q4_0 bias swiglu merged", OWN_EXP,
     [](Graph& g) { return Outputs{ggml_swiglu(g, biased(g, dense(g, input(g))))}; }},
    {"merged up and gate", "1 MUL_MAT q4_0 bias swiglu merged", OWN_EXP,
     [](Graph& g) { return Outputs{ggml_swiglu_swapped(g, biased(g, dense(g, input(g))))}; }},

    {"experts", "1 MUL_MAT_ID q4_0", EXACT, [](Graph& g) { return Outputs{Experts(g).product()}; }},
    {"experts with an input for each slot", "1 MUL_MAT_ID nvfp4 scale bias", EXACT,
     [](Graph& g) {
       Experts e(g, SLOTS);
       return Outputs{e.biased(e.scaled(e.product(GGML_TYPE_NVFP4)))};
     }},
    {"gpt-oss's experts", "1 MUL_MAT_ID mxfp4 bias swiglu-oai mxfp4 bias", OWN_EXP,
     [](Graph& g) {
       Experts e(g);
       return Outputs{gated(g, GGML_GLU_OP_SWIGLU_OAI, [&] { return e.biased(e.product(GGML_TYPE_MXFP4)); })};
     }},
    {"merged experts", "1 MUL_MAT_ID q4_0 scale geglu merged", F16_TABLE,
     [](Graph& g) {
       Experts e(g);
       Tensor y = e.scaled(e.product());
       return Outputs{ggml_geglu_split(g, half(g, y, 0), half(g, y, 1))};
     }},
    {"merged experts with a bias", "1 MUL_MAT_ID q4_0 bias", EXACT,
     [](Graph& g) {
       Experts e(g);
       Tensor y = e.biased(e.product());
       return Outputs{ggml_swiglu_split(g, half(g, y, 0), half(g, y, 1))};
     }},

    {"Q, K and V", "1 MUL_MAT q4_0, q4_0, q4_0", EXACT, [](Graph& g) { return attention(g, Q4_0, false); }},
    {"Q, K and V of two formats", "1 MUL_MAT q4_0 bias, q2_K bias, q4_0 bias", EXACT, [](Graph& g) { return attention(g, Q2_K, true); }},
    {"five products of one input", "1 MUL_MAT q4_0 swiglu q4_0; 1 MUL_MAT q4_0, q5_1, q2_K", OWN_EXP,
     [](Graph& g) {
       Tensor x = input(g);
       return Outputs{dense(g, x), gated(g, GGML_GLU_OP_SWIGLU, [&] { return dense(g, x); }), dense(g, x, Q5_1), dense(g, x, Q2_K)};
     }},
    {"an input that changes in place", "2 MUL_MAT q4_0", EXACT,
     [](Graph& g) {
       Tensor x = input(g);
       return Outputs{dense(g, x), ggml_scale_inplace(g, x, 3), dense(g, x)};
     }},

    {"slices of columns", "1 MUL_MAT q4_0", EXACT,
     [](Graph& g) {
       Tensor w = g.constant(Q4_0, {WIDTH, ROWS}), x = input(g);
       return Outputs{ggml_mul_mat(g, ggml_view_2d(g, w, 96, ROWS, w->nb[1], 3 * w->nb[0]), ggml_view_2d(g, x, 96, g.tokens, x->nb[1], 20))};
     }},
    {"one matrix for a batch", "1 MUL_MAT q4_0 bias", EXACT,
     [](Graph& g) { return Outputs{biased(g, dense(g, g.activations({WIDTH, g.tokens, 3, 2})))}; }},
    {"a batch with broadcast", "1 MUL_MAT q5_1 bias", EXACT,
     [](Graph& g) { return Outputs{biased(g, ggml_mul_mat(g, g.constant(Q5_1, {WIDTH, ROWS, 2, 2}), g.activations({WIDTH, g.tokens, 6, 2})))}; }},
    {"the heads of a quantised cache", "1 MUL_MAT q4_0", EXACT,
     [](Graph& g) {
       Tensor cache = ggml_permute(g, ggml_cast(g, g.activations({64, 2, ROWS}), Q4_0), 0, 2, 1, 3);
       return Outputs{ggml_mul_mat(g, cache, g.activations({64, g.tokens, 4}))};
     }},

    {"a format with no kernels", "1 ggml: MUL_MAT q4_1: no kernels were generated for the format; 1 MUL_MAT q4_0", EXACT,
     [](Graph& g) {
       Tensor x = input(g);
       return Outputs{ggml_swiglu_split(g, dense(g, x), dense(g, x, GGML_TYPE_Q4_1))};
     }},
    {"a permuted input", "1 ggml: MUL_MAT q4_0: its input's rows are not evenly spaced", EXACT,
     [](Graph& g) { return Outputs{dense(g, ggml_permute(g, g.activations({WIDTH, 2, g.tokens + 1}), 0, 2, 1, 3))}; }},
    {"an outer broadcast", "1 ggml: MUL_MAT q4_0: its weights are broadcast over the outer dimension", EXACT,
     [](Graph& g) { return Outputs{ggml_mul_mat(g, g.constant(Q4_0, {WIDTH, ROWS, 2}), g.activations({WIDTH, g.tokens, 2, 2}))}; }},
    {"activations that must stay f32", "1 ggml: MUL_MAT q4_0: its activations may not be quantised", EXACT,
     [](Graph& g) {
       Tensor y = dense(g, input(g));
       ggml_prec_set_src(y, GGML_PREC_F32, 1);
       return Outputs{y};
     }},
};

int checks, failures;

void expect(bool holds, const std::string& what) {
  ++checks;
  failures += !holds;
  if (!holds) std::printf("FAILED: %s\n", what.c_str());
}

bool agree(const std::vector<float>& ours, const std::vector<float>& theirs, float tolerance) {
  if (tolerance == EXACT) return !std::memcmp(ours.data(), theirs.data(), theirs.size() * sizeof(float));
  float largest = 0;
  for (const float value : theirs) largest = std::max(largest, std::abs(value));
  return std::equal(ours.begin(), ours.end(), theirs.begin(), [&](float a, float b) { return std::abs(a - b) <= tolerance * largest; });
}

ggml_backend_ptr stock_back_end() {
  ggml_backend_ptr backend(ggml_backend_cpu_init());
  ggml_backend_cpu_set_n_threads(backend.get(), 1);
  return backend;
}

ggml_backend_ptr new_stream() { return ggml_backend_ptr(adapt(stock_back_end().release())); }

// Checks the results against ggml's own, and the report unless it is null.
void check(const ggml_backend_ptr& stream, const Case& test, int64_t tokens) {
  const std::string name = test.name + (", " + std::to_string(tokens)) + " tokens";
  const Graph::Result theirs = Graph::run(stock_back_end().get(), tokens, test.build), ours = Graph::run(stream.get(), tokens, test.build);
  expect(agree(ours.values, theirs.values, test.tolerance), name + ": the results differ from ggml's");
  if (test.report) expect(ours.report == test.report, name + ": the report is \"" + ours.report + "\"");
}

void check_products() {
  const ggml_backend_ptr stream = new_stream();
  for (const Case& test : CASES) {
    for (const int64_t tokens : {1, 3, 37}) check(stream, test, tokens);
    // Less is fused where the allocator was not told, but the results are as right.
    host.arranges = false;
    check(stream, {test.name, nullptr, test.tolerance, test.build}, 2);
    host.arranges = true;
  }
}

Case plain(const char* name, const char* report) {
  return {name, report, EXACT, [](Graph& g) { return Outputs{dense(g, input(g), Q4_0, 4)}; }};
}

void check_captures() {
  host = {};
  ggml_backend_ptr stream = new_stream(), other = new_stream();
  const Case taken = plain("a known shape", "1 MUL_MAT q4_0");
  const Case refused = plain("a new shape", "1 ggml: MUL_MAT q4_0: its shape was first met during a capture");
  check(stream, taken, 2);
  host.is_capturing = true;
  check(stream, taken, 2);
  check(stream, refused, 4096);
  check(other, refused, 2);
  expect(host.allocations == 1 && host.overlaps.size() == 1, "a capture allocated, or opened a context");
  host.is_capturing = false;
  check(stream, taken, 4096);
  expect(host.allocations == 2 && host.releases == 0, "a workspace did not grow, or freed what a graph may use");
  check(other, taken, 2);
  expect(host.allocations == 3 && host.overlaps.size() == 2, "two streams share a workspace or a context");
  stream.reset();
  expect(host.releases == 2, "a stream's memory outlives it");
  host.is_full = true;
  check(other, plain("a full device", "1 ggml: MUL_MAT q4_0: the device has no room for the workspace"), 4096);
  host.is_full = false;
}

void check_modes() {
  const auto overlaps = [](ggml_quantloom_mode mode, const Case& test) {
    host = {};
    ggml_quantloom_set_mode(mode);
    check(new_stream(), test, 1);
    return host.overlaps;
  };
  const Case written = {"written weights", "1 MUL_MAT q4_0", EXACT,
                        [](Graph& g) { return Outputs{ggml_mul_mat(g, ggml_cast(g, g.activations({WIDTH, ROWS}), Q4_0), input(g))}; }};
  expect(overlaps(GGML_QUANTLOOM_OFF, plain("off", "")).empty(), "a context was opened while off");
  expect(overlaps(GGML_QUANTLOOM_SERIAL, plain("serial", "1 MUL_MAT q4_0")) == std::vector{false}, "serial launches overlap");
  expect(overlaps(GGML_QUANTLOOM_ON, plain("on", "1 MUL_MAT q4_0")) == std::vector{true}, "launches do not overlap");
  expect(overlaps(GGML_QUANTLOOM_ON, written) == std::vector{false}, "weights that a kernel writes are read early");
}

}  // namespace

int main() {
  ggml_quantloom_set_mode(GGML_QUANTLOOM_ON);
  check_products();
  check_captures();
  check_modes();
  std::printf("%d of %d checks passed\n", checks - failures, checks);
  return failures != 0;
}
