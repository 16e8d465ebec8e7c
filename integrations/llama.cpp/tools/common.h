// What the programs that run a model share.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "ggml-quantloom.h"
#include "llama-cpp.h"

[[noreturn]] inline void fail(const std::string& message) {
  std::fprintf(stderr, "error: %s\n", message.c_str());
  std::exit(1);
}

// Starts llama.cpp with only its errors and quantloom's warnings in the log.
inline void start_llama() {
  llama_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (level == GGML_LOG_LEVEL_ERROR || std::string(text).rfind("quantloom", 0) == 0) std::fputs(text, stderr);
      },
      nullptr);
  llama_backend_init();
  if (!llama_supports_gpu_offload()) fail("llama.cpp finds no GPU");
}

// Loads every layer onto the first GPU. llama.cpp leaves the embedding table on the host unless it is told otherwise.
inline llama_model_ptr load_model(const char* path, bool embeds_on_gpu = false) {
  llama_model_params options = llama_model_default_params();
  options.n_gpu_layers = -1;
  options.split_mode = LLAMA_SPLIT_MODE_NONE;
  const ggml_backend_dev_t gpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU);
  static llama_model_tensor_buft_override overrides[2] = {};
  if (embeds_on_gpu && gpu) {
    overrides[0] = {"token_embd", ggml_backend_dev_buffer_type(gpu)};
    options.tensor_buft_overrides = overrides;
  }
  llama_model_ptr model(llama_model_load_from_file(path, options));
  if (!model) fail(std::string("cannot load ") + path);
  return model;
}

constexpr int CONTEXT_TOKENS = 512;

// A context with flash attention, whose quantised products run as `mode` says. Only one may be open at a time.
inline llama_context_ptr open_context(llama_model* model, ggml_quantloom_mode mode, int sequences) {
  ggml_quantloom_set_mode(mode);
  llama_context_params options = llama_context_default_params();
  options.n_ctx = CONTEXT_TOKENS * sequences;
  options.n_seq_max = sequences;
  options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  llama_context_ptr context(llama_init_from_model(model, options));
  if (!context) fail("cannot make a context");
  return context;
}

inline int vocabulary_of(const llama_model* model) { return llama_vocab_n_tokens(llama_model_get_vocab(model)); }

// Gives each sequence an equal run of the tokens from `position` on, and waits for logits: its last token's, or all.
inline void decode(llama_context* context, const std::vector<llama_token>& tokens, int sequences, int position, bool all_logits = false) {
  const int count = int(tokens.size()), each = count / sequences;
  llama_batch batch = llama_batch_init(count, 0, 1);
  batch.n_tokens = count;
  for (int i = 0; i < count; ++i) {
    batch.token[i] = tokens[i];
    batch.pos[i] = position + i % each;
    batch.n_seq_id[i] = 1;
    batch.seq_id[i][0] = i / each;
    batch.logits[i] = all_logits || (i + 1) % each == 0;
  }
  if (llama_decode(context, batch)) fail("llama_decode failed");
  llama_synchronize(context);
  llama_batch_free(batch);
}
