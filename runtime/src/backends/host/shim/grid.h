// What CUDA and HIP have in common.
#pragma once

#include "runner.h"

#define __device__
#define __global__
#define __shared__
#define __launch_bounds__(...)

struct ShimIndex {
  unsigned x, y = 0;
};
#define threadIdx (ShimIndex{shim_place.lane})
#define blockIdx (ShimIndex{shim_place.group})
#define gridDim (ShimIndex{shim_place.groups})

// Workgroups run one after another, so they can take turns with one array.
namespace quantloom {
alignas(1024) unsigned char quantloom_shared[SHIM_SHARED_BYTES + 1];
}

inline void __syncthreads() { shim_barrier(); }

inline int shim_dot4(int a, int b, int sum) {
  unsigned total = sum;
  for (int shift = 0; shift < 32; shift += 8) total += (signed char)(a >> shift) * (signed char)(b >> shift);
  return total;
}

inline unsigned long long shim_pair(unsigned low, unsigned high) { return (unsigned long long)high << 32 | low; }
