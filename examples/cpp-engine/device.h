// The little that this engine needs of its device.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <vector>

#include "quantloom.h"

using Bytes = std::vector<uint8_t>;

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "error: %s\n", what);
  std::exit(1);
}

inline void check(quantloom_error error) { require(error == QUANTLOOM_OK, quantloom_error_text(error)); }

quantloom_context* open_context();
#ifdef QUANTLOOM_TARGET_TENSTORRENT
// tt-metal cannot free a tensor once the process has started to exit.
void close_device();
#else
inline void close_device() {}
#endif
quantloom_buffer upload(const Bytes& bytes);
Bytes download(quantloom_buffer buffer, size_t size);

// Records launches once, as a graph or a command buffer, then replays them twice and waits.
void record_and_replay(const std::function<void(quantloom_stream)>& record);

// The engine's own kernel, which decodes `blocks` blocks of Q4_K with the generated decoder.
void launch_own_kernel(quantloom_stream stream, quantloom_buffer weights, unsigned blocks, quantloom_buffer output);
