// The part of HIP that generated source uses: as RDNA 3 with waves of 32, and as CDNA 3 with 64.

#include "grid.h"

#define __AMDGCN_WAVEFRONT_SIZE__ SHIM_WAVE

// Each family has one packed dot, and rejects the other's.
#if SHIM_WAVE == 32
#define __GFX11__ 1
inline int __builtin_amdgcn_sudot4(bool a_is_signed, int a, bool b_is_signed, int b, int sum, bool clamps) {
  if (!a_is_signed || !b_is_signed || clamps) __builtin_trap();
  return shim_dot4(a, b, sum);
}
#else
#define __GFX9__ 1
inline int __builtin_amdgcn_sdot4(int a, int b, int sum, bool clamps) {
  if (clamps) __builtin_trap();
  return shim_dot4(a, b, sum);
}
#endif

inline unsigned __builtin_amdgcn_alignbit(unsigned high, unsigned low, unsigned bits) {
  return shim_pair(low, high) >> bits % 32;
}

// v_perm_b32. Picks above 7 give signs and constants, which no kernel asks for.
inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned picks) {
  if (picks & 0xf8f8f8f8) __builtin_trap();
  unsigned word = 0;
  for (int shift = 0; shift < 32; shift += 8) word |= (shim_pair(low, high) >> 8 * (picks >> shift & 7) & 0xff) << shift;
  return word;
}
