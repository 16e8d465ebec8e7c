// A kernel of the engine's own, which includes one format's decoder and no other kernel.
#include "device.h"
#include "q4_k/decoder.h"

constexpr unsigned BLOCK_BYTES = 144, QUADS = 64;

static __global__ void decode_blocks(const unsigned char* weights, float* output) {
  // `decode` gives four neighbouring weights. Its pointers are to bytes.
  float* four = output + 4 * (blockIdx.x * QUADS + threadIdx.x);
  quantloom::q4_k::decode(weights + blockIdx.x * BLOCK_BYTES, threadIdx.x, reinterpret_cast<unsigned char*>(four));
}

void launch_own_kernel(quantloom_stream stream, quantloom_buffer weights, unsigned blocks, quantloom_buffer output) {
  decode_blocks<<<blocks, QUADS, 0, stream>>>((const unsigned char*)weights, (float*)output);
}
