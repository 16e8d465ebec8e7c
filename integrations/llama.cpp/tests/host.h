// ggml's CPU back end with the calls that ggml-cuda.patch adds to its CUDA one, on a device that tests can watch.
#pragma once

#include <vector>

#include "ggml-backend.h"

struct Host {
  bool arranges = true;  // Whether a graph meets ggml_quantloom_arrange. Without a scheduler it would not.
  bool is_capturing = false, is_full = false;
  int allocations = 0, releases = 0;
  std::vector<bool> overlaps;  // For each context that was opened.
};
extern Host host;

// The back end is its own stream.
ggml_backend_t adapt(ggml_backend_t cpu);
