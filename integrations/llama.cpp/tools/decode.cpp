// quantloom-decode MODEL.gguf: tokens a second with ggml's kernels and with quantloom's, as rows of a CSV.
// It fails unless quantloom took every quantised product, inside CUDA graphs, with logits that overlap does not change.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <random>

#include "common.h"
#include "ggml-cpp.h"

namespace {

struct Work {
  int sequences, each, steps;  // A prompt starts afresh at each step.
};
constexpr Work WORKS[] = {{1, CONTEXT_TOKENS, 9}, {1, 1, 45}, {2, 1, 19}, {4, 1, 19}, {8, 1, 19}, {16, 1, 15}, {32, 1, 15}, {64, 1, 15}};
constexpr int MOST_SEQUENCES = 64;
// ggml runs a graph directly, then captures it, then replays it. So the last of these is a replay.
constexpr int WARM_UP_STEPS = 4;

// A failed check still lets the run go on, so that its figures can be seen.
bool has_failed = false;

void check(bool holds, const std::string& problem, const Work& work) {
  if (!holds) std::fprintf(stderr, "error: %s with %d tokens\n", problem.c_str(), work.sequences * work.each);
  has_failed |= !holds;
}

struct Run {
  std::vector<double> rates;
  std::vector<std::vector<float>> logits;  // For each work, of every sequence at the end of the warm-up.
};

// The quantised matrices that a step multiplies by: all but the embedding table, unless that is the output's too.
uint64_t products_of(const char* path) {
  const gguf_context_ptr file(gguf_init_from_file(path, {true, nullptr}));
  uint64_t count = 0;
  for (int64_t i = 0; i < gguf_get_n_tensors(file.get()); ++i) {
    const bool only_gathered = !std::strcmp(gguf_get_tensor_name(file.get(), i), "token_embd.weight") && gguf_find_tensor(file.get(), "output.weight") >= 0;
    count += ggml_is_quantized(gguf_get_tensor_type(file.get(), i)) && !only_gathered;
  }
  return count;
}

void check_counts(const Work& work, int step, uint64_t products, const ggml_quantloom_counts& before) {
  const ggml_quantloom_counts now = ggml_quantloom_count();
  if (step == 0) {
    check(now.left == before.left, "quantised products were left to ggml", work);
    // This finds those that llama.cpp gave to the CPU, which the adapter never sees.
    check(now.taken - before.taken >= products, "not every quantised product ran on quantloom", work);
  }
  if (step + 1 == WARM_UP_STEPS) check(now.captured > before.captured && now.left == before.left, "no CUDA graph took every product", work);
}

Run run(llama_model* model, ggml_quantloom_mode mode, uint64_t products) {
  const llama_context_ptr context = open_context(model, mode, MOST_SEQUENCES);
  const int vocabulary = vocabulary_of(model);
  Run result;
  for (const Work& work : WORKS) {
    std::mt19937 random;
    const ggml_quantloom_counts before = ggml_quantloom_count();
    std::vector<llama_token> tokens(work.sequences * work.each);
    std::vector<double> seconds;
    std::vector<float>& logits = result.logits.emplace_back();
    for (int step = 0; step < (mode == GGML_QUANTLOOM_SERIAL ? WARM_UP_STEPS : work.steps); ++step) {
      const int position = work.each > 1 ? 0 : step;
      if (position == 0) llama_memory_clear(llama_get_memory(context.get()), false);
      std::generate(tokens.begin(), tokens.end(), [&] { return llama_token(random() % vocabulary); });
      const auto start = std::chrono::steady_clock::now();
      decode(context.get(), tokens, work.sequences, position);
      if (step >= WARM_UP_STEPS) seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      if (mode != GGML_QUANTLOOM_OFF) check_counts(work, step, products, before);
      if (step + 1 != WARM_UP_STEPS) continue;
      const float* first = llama_get_logits(context.get());
      logits.assign(first, first + work.sequences * vocabulary);
    }
    std::sort(seconds.begin(), seconds.end());
    if (!seconds.empty()) result.rates.push_back(tokens.size() / seconds[seconds.size() / 2]);
  }
  return result;
}

double distance(const std::vector<float>& ours, const std::vector<float>& theirs) {
  double difference = 0, norm = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    difference += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
    norm += theirs[i] * theirs[i];
  }
  return std::sqrt(difference / norm);
}

void print(const char* kernels, const Run& run) {
  std::printf("%s", kernels);
  for (const double rate : run.rates) std::printf(",%.1f", rate);
  std::printf("\n");
  std::fflush(stdout);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) fail("usage: quantloom-decode MODEL.gguf");
  start_llama();
  const llama_model_ptr model = load_model(arguments[1]);
  const uint64_t products = products_of(arguments[1]);
  if (!products) fail("the model has no quantised matrix");
  std::printf("kernels");
  for (const Work& work : WORKS) std::printf(work.each > 1 ? ",prompt_%d" : ",seq_%d", work.sequences * work.each);
  std::printf("\n");
  const Run stock = run(model.get(), GGML_QUANTLOOM_OFF, products);
  print("ggml", stock);
  const Run ours = run(model.get(), GGML_QUANTLOOM_ON, products);
  print("quantloom", ours);
  ggml_quantloom_report(stderr);
  const Run serial = run(model.get(), GGML_QUANTLOOM_SERIAL, products);
  double farthest = 0;
  for (size_t i = 0; i < std::size(WORKS); ++i) {
    const std::vector<float>& logits = ours.logits[i];
    check(!std::memcmp(logits.data(), serial.logits[i].data(), logits.size() * sizeof(float)), "overlapping launches changed the logits", WORKS[i]);
    const double apart = distance(logits, stock.logits[i]);
    check(std::isfinite(apart), "a logit is not finite", WORKS[i]);
    farthest = std::max(farthest, apart);
  }
  std::fprintf(stderr, "The logits are at most %.3f of their norm away from ggml's.\n", farthest);
  return has_failed;
}
