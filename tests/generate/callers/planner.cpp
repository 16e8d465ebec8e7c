// Reads kernels' geometries and calls, a line each, and prints what the C++ planner makes of each call.
#include <cinttypes>
#include <cstdio>
#include <iostream>
#include <string>

#include "metal/launcher/plan.h"

using namespace quantloom_launcher;

static uint64_t number() {
  uint64_t value = 0;
  std::cin >> value;
  return value;
}

// A kernel with the signature of `model`, and the geometry that is read.
static const Kernel* read_kernel(const Kernel& model, Kernel& kernel) {
  static std::string names[16];
  static int next = 0;
  std::string& name = names[next++ % 16];
  std::cin >> name;
  if (name == "none") return nullptr;
  kernel = model;
  kernel.entry = name.c_str();
  auto& tile = kernel.tile;
  for (uint32_t* field : {&kernel.threads, &kernel.shared_bytes, &kernel.resident, &kernel.grain, &kernel.fuse_up_to, &kernel.short_up_to,
                          &tile.rows, &tile.tokens, &tile.least_tokens, &tile.least_results, &tile.least_activations, &tile.most_rows}) {
    *field = uint32_t(number());
  }
  return &kernel;
}

static quantloom_buffer named(const char* name) { return {const_cast<char*>(name), 0}; }

template <class PlanPart>
static void print(PlanPart plan_part) {
  for (Part part; part.index < part.count; ++part.index) {
    Plan plan;
    if (const quantloom_error error = plan_part(part, plan)) {
      std::printf("error %d", error);
      return;
    }
    for (const quantloom_launch* launch = plan.launches; launch < plan.launches + plan.count; ++launch) {
      std::printf("%s %u", launch->kernel->entry, launch->groups);
      for (uint32_t i = 0; i < launch->buffer_count; ++i) {
        const auto& [start, bytes] = launch->buffers[i];
        std::printf(" %s+%" PRIu64 ":%" PRIu64, static_cast<const char*>(start.handle), start.offset, bytes);
      }
      for (uint32_t i = 0; i < launch->scalar_count; ++i) std::printf(" %" PRIu64, launch->scalars[i]);
      std::printf("; ");
    }
  }
}

int main() {
  const Buffers buffers = {named("Weights"), named("Up"), named("Input"), named("Ids"), named("Output"), named("Status"), named("Workspace")};
  const Format& model = *FORMATS[0];
  Format format = model;
  Products& products = format.products[0];
  Kernel kernels[4 + sizeof products.tiles / sizeof *products.tiles];
  for (std::string word; std::cin >> word;) {
    if (word == "format") {
      format.block_weights = uint32_t(number());
      format.block_bytes = uint32_t(number());
      Kernel* next = kernels;
      format.gather = read_kernel(*model.gather, *next++);
      products.quantise = read_kernel(*model.products[0].quantise, *next++);
      products.matvec = read_kernel(*model.products[0].matvec, *next++);
      products.sort = read_kernel(*model.products[0].sort, *next++);
      const uint64_t tiles = number();
      for (const Kernel*& tile : products.tiles) tile = uint64_t(&tile - products.tiles) < tiles ? read_kernel(*model.products[0].tiles[0], *next++) : nullptr;
      continue;
    }
    const Limits limits = {uint32_t(number()), uint32_t(number()), uint32_t(number()), number(), number(), number() != 0};
    const quantloom_tensor tensor = {format.id, {}, number(), number(), number(), number(), number()};
    if (word == "gather") {
      const auto ids = quantloom_ids(number());
      const uint64_t count = number();
      const auto element = quantloom_element(number());
      print([&](Part& part, Plan& plan) { return plan_gather(limits, format, *format.gather, tensor, ids, count, element, &buffers, part, plan); });
    } else {
      const Matmul call = {tensor, number(), {quantloom_element(number()), number()}, {quantloom_element(number()), number()},
                           number() != 0, number(), number() != 0, uint32_t(number()), number()};
      print([&](Part& part, Plan& plan) {
        QL_TRY(check(format, call));
        const Choice choice = choose(limits, products, call);
        QL_TRY(plan_matmul(limits, format, choice, call, &buffers, part, plan));
        if (!part.index) std::printf("workspace %" PRIu64 "; ", workspace_bytes(choice, call));
        return QUANTLOOM_OK;
      });
    }
    std::puts("");
  }
}
