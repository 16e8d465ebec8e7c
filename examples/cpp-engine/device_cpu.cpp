// The engine's back end for a CPU's object files. Its buffers last until the process ends.
#include <atomic>
#include <thread>

#include "device.h"

// A real engine would keep its threads from one call to the next.
static void parallel_for(quantloom_stream helpers, uint32_t count, void (*task)(const void*, uint32_t), const void* data) {
  std::atomic<uint32_t> next = 0;
  const auto work = [&] {
    for (uint32_t index; (index = next++) < count;) task(data, index);
  };
  auto& threads = *static_cast<std::vector<std::thread>*>(helpers);
  for (std::thread& thread : threads) thread = std::thread(work);
  work();
  for (std::thread& thread : threads) thread.join();
}

quantloom_context* open_context() {
  const quantloom_device device = {/*processors=*/2, parallel_for};
  quantloom_context* context;
  check(quantloom_open(&device, &context));
  return context;
}

quantloom_buffer upload(const Bytes& bytes) {
  void* buffer = std::aligned_alloc(16, bytes.size() / 16 * 16 + 16);
  require(buffer, "out of memory");
  std::copy(bytes.begin(), bytes.end(), static_cast<uint8_t*>(buffer));
  return buffer;
}

Bytes download(quantloom_buffer buffer, size_t size) {
  const auto* start = static_cast<const uint8_t*>(buffer);
  return Bytes(start, start + size);
}

// A CPU has nothing to record: each call is done when it returns.
void record_and_replay(const std::function<void(quantloom_stream)>& record) {
  std::vector<std::thread> helpers(1);
  record(&helpers);
}
