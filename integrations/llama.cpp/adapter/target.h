// All that the adapter needs from a device, beyond quantloom.h. It acts on the current one.
#pragma once

#include <cstddef>

#include "quantloom.h"

namespace ggml_quantloom::target {

quantloom_device options(bool overlap_launches);
// Whether launches on the stream are being recorded, so that nothing may allocate or wait.
bool is_capturing(void* stream);
// Null if there is no room.
void* allocate(size_t bytes);
// Waits for the launches that use the memory.
void release(void* memory);
// Keeps ggml from taking the failure of a self-test or an allocation for one of its own.
void forget_errors();

}  // namespace ggml_quantloom::target
