#include <stdint.h>
#include <string.h>

static inline uint32_t quantloom_to_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float quantloom_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint32_t quantloom_leading_zeros(uint32_t bits) {
  uint32_t count = 32;
  for (; bits != 0; bits >>= 1) --count;
  return count;
}
