// Matrix tiles, in the best instructions that the architecture has. All lay out their operands alike.

namespace quantloom {

#define QL_FOUR(constraint, at) constraint((at)[0]), constraint((at)[1]), constraint((at)[2]), constraint((at)[3])

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

// One warp's tiles, from ldmatrix and mma.
template <int Panels, int Down, int Across, int Depth>
QL_FUNCTION void warp_tiles(u32* sums, const u32* a, const u8* b, u32 first) {
  // ldmatrix takes up to four blocks of 8 rows by a piece, and eight lanes give the rows of each.
  constexpr int Pieces = Depth == 16 ? 1 : 2, Tiles = Across % 2 ? 1 : 2;
  const u32 block = threadIdx.x / 8 % (Pieces * Tiles), row = block / Pieces * 8 + threadIdx.x % 8;
  QL_UNROLL
  for (int i = 0; i < 4 * Down * Across; ++i) sums[i] = 0;
  QL_UNROLL
  for (int piece = 0; piece < Depth / 16; piece += Pieces) {
    const u32 within = panel_byte<Panels>(row, block % Pieces) ^ (first + piece) % 8 * 16;
    QL_UNROLL
    for (int tile = 0; tile < Across; tile += Tiles) {
      const u32 at = shared_address(b + within + (tile * Panels + (first + piece) / 8) * 1024);
      u32 y[4];
      if (Pieces * Tiles == 4) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : QL_FOUR("=r", y) : "r"(at));
      } else if (Pieces * Tiles == 2) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(y[0]), "=r"(y[1]) : "r"(at));
      } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(y[0]) : "r"(at));
      }
      QL_UNROLL
      for (int i = 0; i < Down * Tiles; ++i) {
        u32* const c = sums + 4 * (i / Tiles * Across + tile + i % Tiles);
        const u32* const x = a + i / Tiles * Depth / 8 + 2 * piece;
        if (Depth == 16) {
          asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                       : QL_FOUR("+r", c) : "r"(x[0]), "r"(x[1]), "r"(y[i % Tiles]));
        } else {
          asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                       : QL_FOUR("+r", c) : QL_FOUR("r", x), "r"(y[i % Tiles * 2]), "r"(y[i % Tiles * 2 + 1]));
        }
      }
    }
  }
}

#else

// One warp's tiles, from shuffles and packed dots.
template <int Panels, int Down, int Across, int Depth>
QL_FUNCTION void warp_tiles(u32* sums, const u32* a, const u8* b, u32 first) {
  QL_UNROLL
  for (int i = 0; i < 4 * Down * Across; ++i) sums[i] = 0;
  QL_UNROLL
  for (int held = 0; held < Down * Depth / 8; ++held) {
    u32 x[4];
    QL_UNROLL
    for (int word = 0; word < 4; ++word) x[word] = __shfl_sync(~0u, a[held], word, 4);
    QL_UNROLL
    for (int i = 0; i < 2 * Across; ++i) {
      const u32 row = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2, piece = first + held % (Depth / 8) / 2;
      const u32* const y = reinterpret_cast<const u32*>(b + panel_byte<Panels>(row, piece));
      u32& sum = sums[4 * (held / (Depth / 8) * Across + i / 2) + held % 2 * 2 + i % 2];
      QL_UNROLL
      for (int word = 0; word < 4; ++word) sum = u32(dot4(x[word], y[word], i32(sum)));
    }
  }
}

#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Four warps' tiles, 4 across, from wgmma.
template <int Panels, int Down, int Depth>
QL_FUNCTION void warpgroup_tiles(u32* sums, const u32* a, const u8* b, u32 first) {
  // In 16-byte units: the address, and the distance from one eight rows to the next. Then the swizzle.
  const usize descriptor = (shared_address(b) / 16 & 0x3fff) | 1u << 16 | usize(64 * Panels | 1 << 30) << 32;
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  QL_UNROLL
  for (int piece = 0; piece < Depth / 16; piece += 2) {
    QL_UNROLL
    for (int i = 0; i < Down; ++i) {
      u32* const c = sums + 16 * i;
      const u32* const x = a + i * Depth / 8 + 2 * piece;
      const usize y = descriptor + (first + piece) / 8 * 64 + (first + piece) % 8;
      asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %21, 0; wgmma.mma_async.sync.aligned.m64n32k32.s32.s8.s8 "
                   "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19}, %20, adds; }"
                   : QL_FOUR("+r", c), QL_FOUR("+r", c + 4), QL_FOUR("+r", c + 8), QL_FOUR("+r", c + 12)
                   : QL_FOUR("r", x), "l"(y), "r"(piece));
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  // No use of a sum may move above that wait.
  QL_UNROLL
  for (int i = 0; i < 16 * Down; ++i) asm volatile("" : "+r"(sums[i]));
}

#endif
#undef QL_FOUR

template <int Panels, int Down, int Across, int Depth, class Local>
QL_FUNCTION void matrix_tiles(Local sums, Local a, const u8* b, u32 first) {
  warp_tiles<Panels, Down, Across, Depth>(sums.words + sums.offset / 4, a.words + a.offset / 4, b, first);
}

// Tiles 4 across, which four warps reach together.
template <int Panels, int Down, int Depth, class Local>
QL_FUNCTION void warpgroup_matrix_tiles(Local sums, Local a, const u8* b, u32 first) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  warpgroup_tiles<Panels, Down, Depth>(sums.words + sums.offset / 4, a.words + a.offset / 4, b, first);
#else
  matrix_tiles<Panels, Down, 4, Depth>(sums, a, b, first);
#endif
}

// wgmma reads shared memory by another route than the one that wrote it, so a kernel that may use it
// has this for its barrier.
QL_FUNCTION void tile_barrier() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  barrier();
}

}  // namespace quantloom
