#include "tally.h"

#include <cinttypes>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>

#include "ggml-quantloom.h"

namespace ggml_quantloom {
namespace {

struct Tally {
  std::mutex lock;
  ggml_quantloom_counts counts = {};
  std::map<std::string, uint64_t> lines;
};

// It is never destroyed, since a back end may outlive this library's statics.
Tally& tally() {
  static Tally* const only = [] {
    if (std::getenv("GGML_QUANTLOOM_REPORT")) std::atexit([] { ggml_quantloom_report(stderr); });
    return new Tally;
  }();
  return *only;
}

void add(const std::string& line, const ggml_quantloom_counts& more) {
  const std::lock_guard guard(tally().lock);
  ggml_quantloom_counts& counts = tally().counts;
  counts = {counts.taken + more.taken, counts.left + more.left, counts.calls + more.calls, counts.captured + more.captured};
  ++tally().lines[line];
}

std::string name_of(const ggml_tensor* node) { return std::string(ggml_op_name(node->op)) + " " + ggml_type_name(node->src[0]->type); }

std::string name_of(const Branch& branch) {
  return ggml_type_name(branch.weights()->type) + std::string(branch.scale ? " scale" : "") + (branch.bias ? " bias" : "");
}

const char* name_of(quantloom_glu glu) { return glu == QUANTLOOM_SWIGLU ? "swiglu" : glu == QUANTLOOM_GEGLU ? "geglu" : "swiglu-oai"; }

}  // namespace

void count_layer(const Layer& layer, bool captured) {
  const Branch& first = layer.branches[0];
  const bool merged = layer.up && layer.up->product == first.product;
  std::string line = std::string("quantloom: ") + ggml_op_name(first.product->op);
  for (const Branch& branch : layer.branches) line += (&branch == &first ? " " : ", ") + name_of(branch);
  if (layer.up) line += std::string(" ") + name_of(layer.glu) + " " + (merged ? "merged" : name_of(*layer.up));
  if (layer.residual) line += " residual";
  add(line, {layer.branches.size() + (layer.up && !merged), 0, 1, captured});
}

void count_gather(const ggml_tensor* node, bool captured) { add("quantloom: " + name_of(node), {1, 0, 1, captured}); }

void count_refusal(const ggml_tensor* node, Refusal refusal) { add("ggml: " + name_of(node) + ": " + refusal, {0, 1, 0, 0}); }

}  // namespace ggml_quantloom

using ggml_quantloom::tally;

ggml_quantloom_counts ggml_quantloom_count() {
  const std::lock_guard guard(tally().lock);
  return tally().counts;
}

void ggml_quantloom_report(FILE* file) {
  const std::lock_guard guard(tally().lock);
  for (const auto& [line, count] : tally().lines) std::fprintf(file, "%8" PRIu64 "  %s\n", count, line.c_str());
}

void ggml_quantloom_reset_counts() {
  const std::lock_guard guard(tally().lock);
  tally().counts = {};
  tally().lines.clear();
}
