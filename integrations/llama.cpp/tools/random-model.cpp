// quantloom-random-model SHAPE MAIN FINE OUT.gguf: a model with a real one's shapes and random weights.
// MAIN and FINE are formats. SHAPE is a name in `SHAPES`, or FAMILY,LAYERS,WIDTH,HIDDEN,HEADS,KEY_HEADS,HEAD,VOCABULARY,EXPERTS,SLOTS.
#include <strings.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <sstream>
#include <thread>

#include "common.h"
#include "ggml-cpp.h"

namespace {

struct Shape {
  std::string family;
  int layers, width, hidden, heads, key_heads, head, vocabulary, experts, slots;
};

const std::map<std::string, Shape> SHAPES = {
    {"llama-1b", {"llama", 16, 2048, 8192, 32, 8, 64, 128256, 0, 0}},
    {"llama-8b", {"llama", 32, 4096, 14336, 32, 8, 128, 128256, 0, 0}},
    {"qwen3-30b-a3b", {"qwen3moe", 48, 2048, 768, 32, 4, 128, 151936, 128, 8}},
    {"gpt-oss-20b", {"gpt-oss", 24, 2880, 2880, 64, 8, 64, 201088, 32, 4}},
    {"gemma3-4b", {"gemma3", 34, 2560, 10240, 8, 4, 256, 262208, 0, 0}},
};

Shape shape_named(const std::string& name) {
  if (SHAPES.count(name)) return SHAPES.at(name);
  std::string spaced = name;
  std::replace(spaced.begin(), spaced.end(), ',', ' ');
  std::istringstream fields(spaced);
  Shape s;
  fields >> s.family >> s.layers >> s.width >> s.hidden >> s.heads >> s.key_heads >> s.head >> s.vocabulary >> s.experts >> s.slots;
  const auto is_like = [&](const auto& known) { return known.second.family == s.family && (known.second.experts > 0) == (s.experts > 0); };
  const bool positive = fields && std::min({s.layers, s.width, s.hidden, s.heads, s.key_heads, s.head, s.vocabulary}) > 0;
  if (!positive || std::none_of(SHAPES.begin(), SHAPES.end(), is_like)) fail(name + " is not a shape");
  return s;
}

ggml_type type_named(const char* name) {
  for (int id = 0; id < GGML_TYPE_COUNT; ++id) {
    const ggml_type type = ggml_type(id);
    if (ggml_is_quantized(type) && ggml_get_type_traits(type)->to_float && !strcasecmp(name, ggml_type_name(type))) return type;
  }
  fail(std::string(name) + " is not a format of weights");
}

void describe(gguf_context* file, const Shape& s) {
  gguf_set_val_str(file, "general.architecture", s.family.c_str());
  gguf_set_val_str(file, "tokenizer.ggml.model", "none");
  gguf_set_val_f32(file, (s.family + ".attention.layer_norm_rms_epsilon").c_str(), 1e-5f);
  const std::map<std::string, int> sizes = {
      {"vocab_size", s.vocabulary},
      {"context_length", 8192},
      {"block_count", s.layers},
      {"embedding_length", s.width},
      {"feed_forward_length", s.hidden},
      {"attention.head_count", s.heads},
      {"attention.head_count_kv", s.key_heads},
      {"attention.key_length", s.head},
      {"attention.value_length", s.head},
      {"attention.sliding_window", s.family == "gpt-oss" ? 128 : s.family == "gemma3" ? 1024 : 0},
      {"expert_count", s.experts},
      {"expert_used_count", s.slots},
      {"expert_feed_forward_length", s.experts ? s.hidden : 0},
  };
  for (const auto& [key, size] : sizes) {
    if (size > 0) gguf_set_val_u32(file, (s.family + "." + key).c_str(), size);
  }
}

// As in Q4_K_M, the output and half the layers' V and ffn_down take `fine`. In gpt-oss, all but the experts do.
void add_tensors(ggml_context* tensors, const Shape& s, ggml_type main, ggml_type fine) {
  const bool oss = s.family == "gpt-oss", gemma = s.family == "gemma3";
  const auto add = [&](const std::string& name, ggml_type type, int width, int rows = 1, int matrices = 1) {
    if (width % ggml_blck_size(type)) fail(name + " has rows of " + std::to_string(width) + ", which are not whole blocks of " + ggml_type_name(type));
    ggml_set_name(ggml_new_tensor_3d(tensors, type, width, rows, matrices), name.c_str());
  };
  const auto norm = [&](const std::string& name, int width) { add(name + "_norm.weight", GGML_TYPE_F32, width); };
  const auto linear = [&](const std::string& name, ggml_type type, int width, int rows, int matrices = 1) {
    add(name + ".weight", type, width, rows, matrices);
    if (oss) add(name + ".bias", GGML_TYPE_F32, rows, matrices);
  };
  // Gemma's table is its output too.
  add("token_embd.weight", oss || gemma ? fine : main, s.width, s.vocabulary);
  if (!gemma) add("output.weight", fine, s.width, s.vocabulary);
  norm("output", s.width);
  for (int layer = 0; layer < s.layers; ++layer) {
    const std::string block = "blk." + std::to_string(layer) + ".", suffix = s.experts ? "_exps" : "";
    const ggml_type attention = oss ? fine : main, alternate = layer % 2 ? main : fine;
    const int matrices = std::max(s.experts, 1);
    norm(block + "attn", s.width);
    linear(block + "attn_q", attention, s.width, s.heads * s.head);
    linear(block + "attn_k", attention, s.width, s.key_heads * s.head);
    linear(block + "attn_v", oss ? fine : alternate, s.width, s.key_heads * s.head);
    linear(block + "attn_output", attention, s.heads * s.head, s.width);
    if (gemma || s.family == "qwen3moe") norm(block + "attn_q", s.head), norm(block + "attn_k", s.head);
    if (oss) add(block + "attn_sinks.weight", GGML_TYPE_F32, s.heads);
    if (oss || gemma) norm(block + "post_attention", s.width);
    if (!oss) norm(block + "ffn", s.width);
    if (s.experts) linear(block + "ffn_gate_inp", GGML_TYPE_F32, s.width, s.experts);
    linear(block + "ffn_gate" + suffix, main, s.width, s.hidden, matrices);
    linear(block + "ffn_up" + suffix, main, s.width, s.hidden, matrices);
    linear(block + "ffn_down" + suffix, oss ? main : alternate, s.hidden, s.width, matrices);
    if (gemma) norm(block + "post_ffw", s.width);
  }
}

// Quantising a whole model would take minutes, so its tensors are pieced together from runs of a Gaussian sample.
std::string sample_of(ggml_type type) {
  constexpr int ROWS = 67, WIDTH = 4096;
  std::mt19937 random;
  std::normal_distribution<float> gaussian(0, 0.02f);
  std::vector<float> weights(ROWS * WIDTH);
  std::generate(weights.begin(), weights.end(), [&] { return gaussian(random); });
  std::string blocks(ROWS * ggml_row_size(type, WIDTH), 0);
  ggml_quantize_chunk(type, weights.data(), blocks.data(), 0, ROWS, WIDTH, std::vector<float>(WIDTH, 1).data());
  return blocks;
}

void write_tensor(std::ostream& out, const ggml_tensor* tensor, const std::string& sample, uint32_t seed) {
  if (std::strstr(tensor->name, "_norm.")) {
    out.write(reinterpret_cast<const char*>(std::vector<float>(tensor->ne[0], 1).data()), ggml_nbytes(tensor));
    return;
  }
  std::mt19937 random(seed);
  const size_t block = ggml_type_size(tensor->type);
  for (size_t left = ggml_nbytes(tensor); left > 0;) {
    const size_t start = random() % (sample.size() / block) * block, bytes = std::min(left, sample.size() - start);
    out.write(sample.data() + start, bytes);
    left -= bytes;
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 5) fail("usage: quantloom-random-model SHAPE MAIN FINE OUT.gguf");
  const Shape shape = shape_named(arguments[1]);
  const ggml_type main_type = type_named(arguments[2]), fine_type = type_named(arguments[3]);
  const std::string path = arguments[4];
  const ggml_context_ptr tensors(ggml_init({ggml_tensor_overhead() * 32 * (shape.layers + 1), nullptr, true}));
  add_tensors(tensors.get(), shape, main_type, fine_type);

  const gguf_context_ptr file(gguf_init_empty());
  describe(file.get(), shape);
  std::map<ggml_type, std::string> samples;
  std::vector<const ggml_tensor*> listed;
  for (ggml_tensor* tensor = ggml_get_first_tensor(tensors.get()); tensor; tensor = ggml_get_next_tensor(tensors.get(), tensor)) {
    gguf_add_tensor(file.get(), tensor);
    listed.push_back(tensor);
    if (!samples.count(tensor->type)) samples[tensor->type] = sample_of(tensor->type);
  }
  if (!gguf_write_to_file(file.get(), path.c_str(), true)) fail("cannot write " + path);

  const size_t data = gguf_get_meta_size(file.get());
  std::atomic<size_t> next = 0;
  std::atomic<bool> failed = false;
  std::vector<std::thread> writers(std::max(1u, std::thread::hardware_concurrency()));
  for (std::thread& writer : writers) {
    writer = std::thread([&] {
      std::fstream out(path, std::ios::in | std::ios::out | std::ios::binary);
      for (size_t i; out && (i = next++) < listed.size();) {
        write_tensor(out.seekp(data + gguf_get_tensor_offset(file.get(), i)), listed[i], samples.at(listed[i]->type), i);
      }
      if (!out.flush()) failed = true;
    });
  }
  for (std::thread& writer : writers) writer.join();
  if (failed) std::filesystem::remove(path), fail("cannot write " + path);
}
