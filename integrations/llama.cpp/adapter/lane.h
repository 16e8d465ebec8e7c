// What belongs to one stream: its contexts, the answers that they have given, and its workspace.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "call.h"

namespace ggml_quantloom {

class Lane {
 public:
  explicit Lane(void* stream) : stream_(stream) {}

  // The first call of each shape runs self-tests and may allocate, so it is refused during a capture. ggml-cuda runs
  // a graph directly before it captures it.
  Refusal launch(quantloom_layer_args args, bool overlap);
  Refusal launch(quantloom_gather_args args, bool overlap);

 private:
  using Memory = std::unique_ptr<void, void (*)(void*)>;
  using Shape = std::vector<uint64_t>;

  struct Context {
    std::unique_ptr<quantloom_context, void (*)(quantloom_context*)> handle{nullptr, quantloom_close};
    std::map<Shape, Refusal> answers;
    size_t logged = 0;  // The bytes of its report.
  };

  template <class Question>
  Refusal admit(bool overlap, Shape shape, Question ask);
  Refusal reserve(uint64_t workspace_bytes);

  void* stream_;
  // Without and with overlapping launches, which read weights early: only constant weights may take the second.
  Context contexts_[2];
  // The last is in use: a status word, then the workspace. Captured graphs may still point into the others.
  std::vector<Memory> memory_;
  uint64_t workspace_bytes_ = 0;
};

}  // namespace ggml_quantloom
