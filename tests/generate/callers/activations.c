// Reads lines of a kind and the bits of a gate, an up and a limit, and prints the bits of each result.
#include <stdio.h>

#include "metal/quantloom_activations.h"

int main(void) {
  unsigned kind, gate, up, limit;
  while (scanf("%x %x %x %x", &kind, &gate, &up, &limit) == 4) {
    const float result = quantloom_f32_glu(kind, quantloom_from_bits(gate), quantloom_from_bits(up), quantloom_from_bits(limit));
    printf("%x\n", (unsigned)quantloom_to_bits(result));
  }
  return 0;
}
