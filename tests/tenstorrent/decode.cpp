// Decodes blocks from standard input to floats on standard output, with no tt-metal in sight.

#include "decoder.h"

#include <cstdio>

int main() {
  unsigned char block[BLOCK_BYTES];
  while (std::fread(block, sizeof block, 1, stdin) == 1) {
    for (unsigned quad = 0; quad < BLOCK_WEIGHTS / 4; ++quad) {
      float values[4];
      quantloom::FORMAT::decode(block, quad, values);
      std::fwrite(values, sizeof values, 1, stdout);
    }
  }
}
