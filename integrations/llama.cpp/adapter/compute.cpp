// The calls that a back end makes, and the switch.
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string>

#include "arrange.h"
#include "ggml-impl.h"
#include "ggml-quantloom.h"
#include "lane.h"
#include "tally.h"
#include "target.h"

namespace ggml_quantloom {
namespace {

ggml_quantloom_mode mode_of_environment() {
  const char* given = std::getenv("GGML_QUANTLOOM");
  const std::string text = given ? given : "";
  if (text.empty() || text == "on" || text == "1") return GGML_QUANTLOOM_ON;
  if (text == "serial") return GGML_QUANTLOOM_SERIAL;
  if (text == "off" || text == "0") return GGML_QUANTLOOM_OFF;
  GGML_LOG_ERROR("GGML_QUANTLOOM is \"%s\", which is not on, serial or off. It is taken as off.\n", given);
  return GGML_QUANTLOOM_OFF;
}

std::atomic<ggml_quantloom_mode>& mode() {
  static std::atomic current{mode_of_environment()};
  return current;
}

std::mutex lanes_lock;
// Never destroyed: at exit the device's runtime may have gone first. A stream is used by one thread at a time.
auto& lanes = *new std::map<void*, Lane>;

Lane& lane_of(void* stream) {
  const std::lock_guard guard(lanes_lock);
  return lanes.try_emplace(stream, stream).first->second;
}

Refusal run_layer(void* stream, const Layer& layer) {
  LayerCall call;
  Refusal refusal = describe(layer, call);
  if (!refusal) refusal = lane_of(stream).launch(call.args, mode() == GGML_QUANTLOOM_ON && call.has_constant_weights);
  if (!refusal) count_layer(layer, target::is_capturing(stream));
  return refusal;
}

Refusal run_gather(void* stream, const ggml_tensor* node) {
  quantloom_gather_args args = {};
  Refusal refusal = describe_gather(node, args);
  if (!refusal) refusal = lane_of(stream).launch(args, mode() == GGML_QUANTLOOM_ON && is_constant(node->src[0]));
  if (!refusal) count_gather(node, target::is_capturing(stream));
  return refusal;
}

}  // namespace
}  // namespace ggml_quantloom

using namespace ggml_quantloom;

void ggml_quantloom_set_mode(ggml_quantloom_mode wanted) { mode() = wanted; }

void ggml_quantloom_arrange(ggml_cgraph* graph, ggml_backend_graph_optimize_params* params) {
  if (mode() != GGML_QUANTLOOM_OFF) arrange(graph, *params);
}

int ggml_quantloom_compute(void* stream, const ggml_cgraph* graph, int first, int end) {
  const ggml_tensor* node = graph->nodes[first];
  const bool gathers = is_quantised_gather(node);
  if (mode() == GGML_QUANTLOOM_OFF || !(gathers || is_quantised_product(node))) return 0;
  if (!gathers) {
    const Layer layer = shared_layer(graph, first, end);
    if (layer.end > first + 1 && !run_layer(stream, layer)) return layer.end - first;
  }
  // Where the whole layer is refused, its first product may still run alone.
  const Refusal refusal = gathers ? run_gather(stream, node) : run_layer(stream, single_layer(graph, first, first + 1));
  if (refusal) count_refusal(node, refusal);
  return refusal ? 0 : 1;
}

void ggml_quantloom_release(void* stream) {
  const std::lock_guard guard(lanes_lock);
  lanes.erase(stream);
}
