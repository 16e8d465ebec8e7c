// Runs one launch of a kernel that was compiled for the host, with a fibre for each thread.
//
//   runner LIBRARY GROUPS THREADS WAVE FLUSH ARGUMENT...
//
// An argument is a number, or OFFSET@FILE for a place in a buffer. It is a process of its own, so
// a kernel that faults takes nothing else with it.

#include <dlfcn.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <unistd.h>

#include "runner.h"

ShimPlace shim_place;

namespace {

// An unoptimised kernel keeps every inlined call's variables apart.
constexpr size_t STACK = 1 << 20;
constexpr size_t GUARD = 1 << 16;

enum class Stop { Converge, Barrier, End };

struct Fibre {
  jmp_buf context;
  Stop stop;
};

Fibre* fibres;
jmp_buf scheduler;
decltype(&shim_entry) entry;
unsigned long long* arguments;

[[noreturn]] void fail(const char* cause) {
  fprintf(stderr, "%s\n", cause);
  _exit(1);
}

// Inaccessible pages on both sides turn an overrun into a fault.
char* map_guarded(size_t size, int flags, int file) {
  void* range = mmap(nullptr, size + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range == MAP_FAILED) fail("there is no address space left");
  char* start = static_cast<char*>(range) + GUARD;
  if (mmap(start, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, file, 0) == MAP_FAILED) fail("mapping memory failed");
  return start;
}

unsigned long long parse_argument(const char* text) {
  char* rest;
  const unsigned long long number = strtoull(text, &rest, 10);
  if (*rest != '@') return number;
  const int file = open(rest + 1, O_RDWR);
  if (file < 0) fail("a buffer cannot be opened");
  return reinterpret_cast<unsigned long long>(map_guarded(lseek(file, 0, SEEK_END), MAP_SHARED, file)) + number;
}

void flush_subnormals() {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
  __builtin_arm_wsr64("fpcr", __builtin_arm_rsr64("fpcr") | 1 << 24);
#else
  fail("this processor cannot flush subnormals");
#endif
}

// swapcontext makes a system call at every switch, so a context only starts a fibre.
void yield(Stop stop) {
  Fibre& self = fibres[shim_place.lane];
  self.stop = stop;
  if (!_setjmp(self.context)) _longjmp(scheduler, 1);
}

void fibre_main() {
  for (;;) {
    yield(Stop::End);
    entry(arguments);
  }
}

void start(unsigned lane) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = map_guarded(STACK, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  context.uc_stack.ss_size = STACK;
  makecontext(&context, fibre_main, 0);
  shim_place.lane = lane;
  if (!_setjmp(scheduler)) setcontext(&context);
}

Stop resume(unsigned lane) {
  shim_place.lane = lane;
  if (!_setjmp(scheduler)) _longjmp(fibres[lane].context, 1);
  return fibres[lane].stop;
}

// Runs a wave alone, up to its next barrier or its end.
Stop run_wave(unsigned first, unsigned count) {
  for (;;) {
    const Stop stop = resume(first);
    for (unsigned lane = first + 1; lane < first + count; ++lane) {
      if (resume(lane) != stop) fail("only some threads of a wave reached a barrier");
    }
    if (stop != Stop::Converge) return stop;
  }
}

// The waves' order reverses at every barrier, so that none can count on being ahead of another.
void run_group(unsigned threads, unsigned wave) {
  const unsigned waves = (threads + wave - 1) / wave;
  for (unsigned phase = shim_place.group, ended = 0; ended < waves; ++phase) {
    for (unsigned turn = 0; turn < waves; ++turn) {
      const unsigned first = wave * (phase % 2 ? waves - 1 - turn : turn);
      ended += run_wave(first, threads - first < wave ? threads - first : wave) == Stop::End;
    }
    if (ended % waves != 0) fail("only some waves of a workgroup reached a barrier");
  }
}

}  // namespace

void shim_converge() { yield(Stop::Converge); }
void shim_barrier() { yield(Stop::Barrier); }

int main(int count, char** words) {
  const rlimit no_core_file = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  void* library = dlopen(words[1], RTLD_NOW);
  if (!library) fail(dlerror());
  entry = reinterpret_cast<decltype(entry)>(dlsym(library, "shim_entry"));
  shim_place.groups = parse_argument(words[2]);
  const unsigned threads = parse_argument(words[3]), wave = parse_argument(words[4]);
  if (parse_argument(words[5])) flush_subnormals();
  arguments = static_cast<unsigned long long*>(calloc(count, sizeof *arguments));
  for (int i = 6; i < count; ++i) arguments[i - 6] = parse_argument(words[i]);

  fibres = static_cast<Fibre*>(calloc(threads, sizeof *fibres));
  for (unsigned lane = 0; lane < threads; ++lane) start(lane);
  for (shim_place.group = 0; shim_place.group < shim_place.groups; ++shim_place.group) run_group(threads, wave);
}
