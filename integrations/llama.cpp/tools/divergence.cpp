// quantloom-divergence MODEL.gguf TEXT: how far quantising an f16 model moves its predictions on a text, with ggml's
// kernels and with quantloom's, as a CSV. The quantised models are written beside it, and removed.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <future>
#include <iterator>

#include "common.h"

namespace {

struct Recipe {
  const char* name;
  llama_ftype type;
  ggml_type output;  // The format of the output matrix and the embedding table.
};
constexpr Recipe RECIPES[] = {
    {"Q4_K_M", LLAMA_FTYPE_MOSTLY_Q4_K_M, GGML_TYPE_Q6_K},
    {"Q4_K_M", LLAMA_FTYPE_MOSTLY_Q4_K_M, GGML_TYPE_Q8_0},
    {"Q6_K", LLAMA_FTYPE_MOSTLY_Q6_K, GGML_TYPE_Q6_K},
    {"Q4_0", LLAMA_FTYPE_MOSTLY_Q4_0, GGML_TYPE_Q8_0},
    {"Q8_0", LLAMA_FTYPE_MOSTLY_Q8_0, GGML_TYPE_Q8_0},
};
// ggml rounds activations in one way for a few tokens, and in another for many.
constexpr int BATCHES[] = {CONTEXT_TOKENS, 8};
// As in llama-perplexity, only the second half of each chunk is scored, where a token has some context.
constexpr int FIRST_SCORED = CONTEXT_TOKENS / 2, MOST_CHUNKS = 8;

using Logits = std::vector<float>;

std::vector<llama_token> tokenise(const llama_model* model, const char* path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(std::string("cannot read ") + path);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  std::vector<llama_token> tokens(text.size() + 2);
  const int count = llama_tokenize(llama_model_get_vocab(model), text.data(), text.size(), tokens.data(), tokens.size(), true, false);
  if (count < 2 * CONTEXT_TOKENS) fail(std::string(path) + " has fewer than " + std::to_string(2 * CONTEXT_TOKENS) + " tokens");
  tokens.resize(std::min(count / CONTEXT_TOKENS, MOST_CHUNKS) * CONTEXT_TOKENS);
  return tokens;
}

// The logits of each chunk's scored tokens.
std::vector<Logits> predict(llama_model* model, ggml_quantloom_mode mode, int batch, const std::vector<llama_token>& tokens) {
  const llama_context_ptr context = open_context(model, mode, 1);
  const size_t vocabulary = vocabulary_of(model);
  std::vector<Logits> chunks;
  for (auto at = tokens.begin(); at != tokens.end();) {
    llama_memory_clear(llama_get_memory(context.get()), false);
    Logits& kept = chunks.emplace_back();
    kept.reserve((CONTEXT_TOKENS - FIRST_SCORED) * vocabulary);
    for (int position = 0; position < CONTEXT_TOKENS; position += batch, at += batch) {
      decode(context.get(), {at, at + batch}, 1, position, true);
      const float* logits = llama_get_logits(context.get());
      kept.insert(kept.end(), logits + std::clamp(FIRST_SCORED - position, 0, batch) * vocabulary, logits + batch * vocabulary);
    }
  }
  return chunks;
}

struct Score {
  double divergence, same_top;  // Means over a chunk's tokens.
};

Score score(const Logits& truths, const Logits& guesses, size_t vocabulary) {
  const size_t tokens = truths.size() / vocabulary;
  Score mean = {};
  for (size_t token = 0; token < tokens; ++token) {
    const float *truth = &truths[token * vocabulary], *guess = &guesses[token * vocabulary];
    const float *true_top = std::max_element(truth, truth + vocabulary), *guessed_top = std::max_element(guess, guess + vocabulary);
    double true_sum = 0, guessed_sum = 0, weighted = 0;
    for (size_t i = 0; i < vocabulary; ++i) {
      const float t = truth[i] - *true_top, g = guess[i] - *guessed_top, weight = std::exp(t);
      true_sum += weight;
      guessed_sum += std::exp(g);
      weighted += double(weight) * (t - g);
    }
    mean.divergence += (weighted / true_sum + std::log(guessed_sum / true_sum)) / tokens;
    mean.same_top += double(true_top - truth == guessed_top - guess) / tokens;
  }
  return mean;
}

void print(const std::vector<Logits>& truths, const std::vector<Logits>& guesses, size_t vocabulary) {
  std::vector<std::future<Score>> chunks;
  for (size_t i = 0; i < truths.size(); ++i) chunks.push_back(std::async(std::launch::async, score, std::cref(truths[i]), std::cref(guesses[i]), vocabulary));
  const double count = chunks.size();
  double mean = 0, square = 0, same_top = 0;
  for (std::future<Score>& chunk : chunks) {
    const Score one = chunk.get();
    mean += one.divergence / count, square += one.divergence * one.divergence / count, same_top += one.same_top / count;
  }
  // Neighbouring tokens are not independent, so the standard error is over chunks.
  std::printf(",%.6f,%.6f,%.4f\n", mean, std::sqrt((square - mean * mean) / (count - 1)), same_top);
  std::fflush(stdout);
}

llama_model_ptr quantise(const std::string& source, const Recipe& recipe) {
  const std::string path = source + "." + recipe.name;
  if (std::filesystem::exists(path)) fail(path + " is in the way");
  llama_model_quantize_params options = llama_model_quantize_default_params();
  options.ftype = recipe.type;
  options.output_tensor_type = options.token_embedding_type = recipe.output;
  if (llama_model_quantize(source.c_str(), path.c_str(), &options)) fail("cannot quantise " + source);
  llama_model_ptr model = load_model(path.c_str(), true);
  std::filesystem::remove(path);
  return model;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) fail("usage: quantloom-divergence MODEL.gguf TEXT");
  start_llama();
  const llama_model_ptr original = load_model(arguments[1]);
  const std::vector<llama_token> tokens = tokenise(original.get(), arguments[2]);
  const std::vector<Logits> truths = predict(original.get(), GGML_QUANTLOOM_OFF, CONTEXT_TOKENS, tokens);
  std::fprintf(stderr, "%zu chunks of %d tokens\n", truths.size(), CONTEXT_TOKENS);
  std::printf("format,output,batch,kernels,kl_divergence,standard_error,same_top_token\n");
  for (const Recipe& recipe : RECIPES) {
    const llama_model_ptr model = quantise(arguments[1], recipe);
    for (const int batch : BATCHES) {
      for (const ggml_quantloom_mode mode : {GGML_QUANTLOOM_OFF, GGML_QUANTLOOM_ON}) {
        const std::vector<Logits> guesses = predict(model.get(), mode, batch, tokens);
        std::printf("%s,%s,%d,%s", recipe.name, ggml_type_name(recipe.output), batch, mode == GGML_QUANTLOOM_OFF ? "ggml" : "quantloom");
        print(truths, guesses, vocabulary_of(model.get()));
      }
    }
  }
  ggml_quantloom_report(stderr);
  const ggml_quantloom_counts counts = ggml_quantloom_count();
  if (counts.left || !counts.taken) fail("quantised products were left to ggml");
}
