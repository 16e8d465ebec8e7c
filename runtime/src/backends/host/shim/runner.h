// What the runner and a compiled kernel know of each other.
#pragma once

extern "C" {

// The running fibre's place in the grid.
struct ShimPlace {
  unsigned lane, group, groups;
};
extern ShimPlace shim_place;

// Waits for the rest of the wave.
void shim_converge();

// Waits for the rest of the workgroup.
void shim_barrier();

// The kernel's side: runs one thread. Each argument is an address, or a scalar's bits.
void shim_entry(const unsigned long long* arguments);
}
