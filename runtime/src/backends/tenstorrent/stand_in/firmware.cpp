// Runs one launch as a Linux process, a core at a time, and holds it to the rules of the chips.
//
// The process's arguments name a file for each tensor, and a tensor's address is its position among
// them. Standard input holds a `Launch`.

#include "api/dataflow/dataflow_api.h"

namespace {

// Blackhole's rule for reads, which is stricter than Wormhole's 32.
constexpr uint32_t READ_ALIGNMENT = 64, WRITE_ALIGNMENT = 16;
// What Wormhole's firmware leaves of a core's 4 KiB, for static data and the stack together.
constexpr uint32_t LOCAL_BYTES = 2016 + 256;
constexpr uint32_t HOST_PAGE = 4096, UNWRITTEN = 0xa5a5a5a5;
constexpr uint32_t MAX_CORES = 64, MAX_TENSORS = 64, MAX_ARGUMENTS = 256, MAX_IN_FLIGHT = 16;

struct Launch {
  uint32_t l1_bytes, cores, tensors, arguments;
  // Each core's two arguments, each tensor's facts, and the common arguments.
  uint32_t words[2 * MAX_CORES + 3 * MAX_TENSORS + MAX_ARGUMENTS];
};

struct Facts {
  uint32_t pages, page_bytes, is_output;
};

struct Transfer {
  uint64_t dram;
  uint32_t l1, size;
};

struct Queue {
  Transfer transfers[MAX_IN_FLIGHT];
  uint32_t count;
};

// The linker script keeps this apart from the kernel's own static data.
__attribute__((section(".stand_in"))) struct {
  Launch launch;
  uint32_t core;
  long files[MAX_TENSORS];
  Queue reads, writes;
} state;

enum Call { OPEN_AT = 56, READ = 63, WRITE = 64, READ_AT = 67, WRITE_AT = 68, EXIT = 93, MAP = 222, PROTECT = 226 };

long call(Call number, long a, long b = 0, long c = 0, long d = 0, long e = 0) {
  register long a0 asm("a0") = a, a1 asm("a1") = b, a2 asm("a2") = c, a3 asm("a3") = d, a4 asm("a4") = e;
  register long a5 asm("a5") = 0, a7 asm("a7") = number;
  asm volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5), "r"(a7) : "memory");
  return a0;
}

void require(bool holds, const char* fault) {
  if (holds) return;
  for (; *fault; ++fault) call(WRITE, 2, long(fault), 1);
  call(EXIT, 1);
}

Facts facts_of(uint32_t tensor) {
  require(tensor < state.launch.tensors, "no such tensor");
  const uint32_t* words = state.launch.words + 2 * state.launch.cores + 3 * tensor;
  return {words[0], words[1], words[2]};
}

// A NoC address is a tensor in the top byte, then a page of it, then 24 bits for a byte of that page.
uint32_t tensor_of(uint64_t dram) { return dram >> 56; }
uint32_t page_of(uint64_t dram) { return dram >> 24; }
uint32_t byte_of(uint64_t dram) { return dram & 0xffffff; }

// Bytes move only at the barrier, so a kernel that leaves one out computes with the wrong ones.
void complete(Queue& queue, Call direction) {
  for (uint32_t i = 0; i < queue.count; ++i) {
    const auto [dram, l1, size] = queue.transfers[i];
    const uint64_t offset = uint64_t(page_of(dram)) * facts_of(tensor_of(dram)).page_bytes + byte_of(dram);
    const long moved = call(direction, state.files[tensor_of(dram)], l1, size, long(offset), long(offset >> 32));
    require(moved == long(size), "a tensor's file failed");
  }
  queue.count = 0;
}

void start(Queue& queue, Call direction, Transfer transfer, uint32_t alignment) {
  const auto [dram, l1, size] = transfer;
  const uint32_t at = l1 - stand_in::circular_buffer;
  require(dram % alignment == l1 % alignment, "misaligned NoC transfer");
  require(at < state.launch.l1_bytes && size <= state.launch.l1_bytes - at, "NoC transfer outside L1");
  // The next page is in another bank.
  const Facts facts = facts_of(tensor_of(dram));
  require(size > 0 && byte_of(dram) + size <= facts.page_bytes, "NoC transfer leaves its page");
  require(page_of(dram) < facts.pages, "NoC transfer outside its tensor");
  if (queue.count == MAX_IN_FLIGHT) complete(queue, direction);
  queue.transfers[queue.count++] = transfer;
}

// Memory that ends at a page which faults.
uint32_t map_guarded(uint32_t bytes) {
  const uint32_t mapped = (bytes + HOST_PAGE - 1) / HOST_PAGE * HOST_PAGE;
  const uint32_t base = call(MAP, 0, mapped + HOST_PAGE, 3, 0x22, -1);
  require(call(PROTECT, base + mapped, HOST_PAGE, 0) == 0, "no memory");
  return base + mapped - bytes;
}

inline __attribute__((always_inline)) void paint(uint32_t from, uint32_t to) {
  for (; from < to; from += 4) *reinterpret_cast<volatile uint32_t*>(from) = UNWRITTEN;
}

}  // namespace

uint32_t stand_in::circular_buffer;

uint32_t stand_in::own_argument(uint32_t index) {
  require(index < 2, "no such argument");
  return state.launch.words[2 * state.core + index];
}

uint32_t stand_in::common_argument(uint32_t index) {
  require(index < state.launch.arguments, "no such argument");
  return state.launch.words[2 * state.launch.cores + 3 * state.launch.tensors + index];
}

uint64_t stand_in::page_address(uint32_t tensor, uint32_t page, uint32_t page_bytes) {
  require(page_bytes == facts_of(tensor).page_bytes, "wrong page size");
  return uint64_t(tensor) << 56 | uint64_t(page) << 24;
}

void noc_async_read(uint64_t from, uint32_t to, uint32_t size) {
  start(state.reads, READ_AT, {from, to, size}, READ_ALIGNMENT);
}

void noc_async_write(uint32_t from, uint64_t to, uint32_t size) {
  require(facts_of(tensor_of(to)).is_output, "NoC write to an input");
  start(state.writes, WRITE_AT, {to, from, size}, WRITE_ALIGNMENT);
}

void noc_async_read_barrier() { complete(state.reads, READ_AT); }
void noc_async_write_barrier() { complete(state.writes, WRITE_AT); }

extern "C" {

extern char static_data_start[], static_data_end[];

// The compiler may call these two in any program.
void* memset(void* to, int byte, __SIZE_TYPE__ size) {
  while (size--) static_cast<volatile char*>(to)[size] = byte;
  return to;
}

void* memcpy(void* to, const void* from, __SIZE_TYPE__ size) {
  while (size--) static_cast<volatile char*>(to)[size] = static_cast<const char*>(from)[size];
  return to;
}

// `stack` is as Linux leaves it: the count of arguments, then each of them.
void run_launch(long* stack) {
  Launch& launch = state.launch;
  for (long got = 0, more = 1; more > 0; got += more) more = call(READ, 0, long(&launch) + got, sizeof launch - got);
  require(launch.cores <= MAX_CORES && launch.tensors <= MAX_TENSORS && launch.arguments <= MAX_ARGUMENTS,
          "too many arguments");
  for (uint32_t tensor = 0; tensor < launch.tensors; ++tensor) {
    state.files[tensor] = call(OPEN_AT, -100, stack[2 + tensor], /* O_RDWR | O_LARGEFILE */ 0x8002);
  }
  stand_in::circular_buffer = map_guarded(launch.l1_bytes);

  uint32_t top;
  asm volatile("mv %0, sp" : "=r"(top));
  const uint32_t static_bytes = static_data_end - static_data_start;
  require(static_bytes < LOCAL_BYTES, "too much static data");
  const uint32_t limit = top - (LOCAL_BYTES - static_bytes) / 4 * 4, watched = limit - 16 * HOST_PAGE;
  paint(watched, limit);
  for (state.core = 0; state.core < launch.cores; ++state.core) {
    paint(stand_in::circular_buffer, stand_in::circular_buffer + launch.l1_bytes);
    kernel_main();
    require(state.reads.count + state.writes.count == 0, "ended with a NoC transfer in flight");
  }
  for (uint32_t at = watched; at < limit; at += 4) {
    require(*reinterpret_cast<volatile uint32_t*>(at) == UNWRITTEN, "stack overflow");
  }
  call(EXIT, 0);
}

asm(".text\n.globl _start\n_start: mv a0, sp\ncall run_launch");
}
