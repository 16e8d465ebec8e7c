// Matrix tiles, in each family's own instruction. Lanes 16 apart share a row of `a`, eight bytes of a piece each.
//
// The instructions give a column of results to the lanes that supplied that column of B. So a row of `a` goes in
// as a column of B, and the rows of `b` as those of A, in whichever order brings each lane its own four of eight.

namespace quantloom {

template <int N> using Vector = i32 __attribute__((ext_vector_type(N)));

// One piece of some rows of `b`. Rows past the last repeat it.
template <int Panels> struct PanelRows {
  const u8* b;
  u32 first, last, piece;

  template <class T> QL_METHOD T read(u32 row, u32 byte) const {
    return *reinterpret_cast<const T*>(b + panel_byte<Panels>(first + row < last ? first + row : last, piece) + byte);
  }
};

#if defined(__GFX11__)

// Both half-waves supply the whole piece. Sum r of half-wave h is that of A's row 2r + h.
constexpr int TILES_AT_ONCE = 2;
template <class Rows> QL_FUNCTION Vector<8> multiply_piece(Rows rows, i32 low, i32 high, Vector<8> sums) {
#ifdef __AMDGCN__
  // Otherwise the whole piece is kept for later tokens, in twice the registers.
  asm volatile("" : "+v"(low), "+v"(high));
#endif
  const u32 i = threadIdx.x % 16;
  const Vector<4> x = rows.template read<Vector<4>>(i / 8 * 8 + i % 2 * 4 + i / 2 % 4, 0);
  const i32 other_low = __builtin_amdgcn_permlanex16(low, low, 0x76543210, 0xfedcba98, false, false);
  const i32 other_high = __builtin_amdgcn_permlanex16(high, high, 0x76543210, 0xfedcba98, false, false);
  const Vector<4> y = threadIdx.x / 16 % 2 ? Vector<4>{other_low, other_high, low, high} : Vector<4>{low, high, other_low, other_high};
  return __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, x, true, y, sums, false);
}

#elif defined(__GFX12__)

// Sum r of half-wave h is that of A's row 8h + r.
constexpr int TILES_AT_ONCE = 2;
template <class Rows> QL_FUNCTION Vector<8> multiply_piece(Rows rows, i32 low, i32 high, Vector<8> sums) {
  const u32 i = threadIdx.x % 16;
  const Vector<2> x = rows.template read<Vector<2>>(i / 4 % 2 * 8 + i / 8 * 4 + i % 4, threadIdx.x / 16 % 2 * 8);
  return __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, x, true, Vector<2>{low, high}, sums, false);
}

#elif defined(__gfx942__) || defined(__gfx950__)

// Sum r of quarter-wave q is that of A's row 4q + r. A column of B is two rows of `a`, one from each half-wave,
// so A has the eight rows of `b` twice on its diagonal.
constexpr int TILES_AT_ONCE = 1;
template <class Rows> QL_FUNCTION Vector<4> multiply_piece(Rows rows, i32 low, i32 high, Vector<4> sums) {
  const long long x = rows.template read<long long>(threadIdx.x % 8, threadIdx.x / 16 % 2 * 8);
  const bool is_on_diagonal = threadIdx.x / 8 % 2 == threadIdx.x / 32 % 2;
  const long long y = __builtin_bit_cast(long long, Vector<2>{low, high});
  return __builtin_amdgcn_mfma_i32_16x16x32_i8(is_on_diagonal ? x : 0, y, sums, 0, 0, 0);
}

#else

// Any other GPU has packed dots.
constexpr int TILES_AT_ONCE = 1;
template <class Rows> QL_FUNCTION Vector<4> multiply_piece(Rows rows, i32 low, i32 high, Vector<4> sums) {
  constexpr int SWAP_16 = 0x401f;
  const i32 other_low = __builtin_amdgcn_ds_swizzle(low, SWAP_16), other_high = __builtin_amdgcn_ds_swizzle(high, SWAP_16);
  const u32 share = threadIdx.x / 16 % 2;
  QL_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Vector<2> own = rows.template read<Vector<2>>(4 * share + i, 8 * share);
    const Vector<2> other = rows.template read<Vector<2>>(4 * share + i, 8 - 8 * share);
    sums[i] = dot4(low, own.x, dot4(high, own.y, dot4(other_low, other.x, dot4(other_high, other.y, sums[i]))));
  }
  return sums;
}

#endif

template <int Panels, int Down, int Across, int Depth, class Local>
QL_FUNCTION void matrix_tiles(Local sums, Local a, const u8* b, u32 first) {
  QL_UNROLL
  for (int tile = 0; tile < Across; tile += TILES_AT_ONCE) {
    QL_UNROLL
    for (int row = 0; row < 2 * Down; ++row) {
      Vector<4 * TILES_AT_ONCE> own = {};
      QL_UNROLL
      for (int piece = 0; piece < Depth / 16; ++piece) {
        const u32* const words = a.words + a.offset / 4 + row / 2 * Depth / 4 + 4 * piece + row % 2;
        own = multiply_piece(PanelRows<Panels>{b, 8u * tile, 8 * Across - 1, first + piece}, words[0], words[2], own);
      }
      QL_UNROLL
      for (int i = 0; i < 4 * TILES_AT_ONCE; ++i) {
        const int place = 8 * (row / 2 * Across + tile + i / 4) + 4 * (row % 2) + i % 4;
        if (tile + i / 4 < Across) sums.words[sums.offset / 4 + place] = own[i];
      }
#ifdef __AMDGCN__
      // The scheduler would start every tile's loads first, and run out of registers.
      __builtin_amdgcn_sched_barrier(0);
#endif
    }
  }
}

}  // namespace quantloom
