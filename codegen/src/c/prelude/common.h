namespace quantloom {

template <class T> QL_FUNCTION T min(T a, T b) { return b < a ? b : a; }
template <class T> QL_FUNCTION T max(T a, T b) { return a < b ? b : a; }

QL_FUNCTION f32 to_f32(i32 value) { return float(value); }
QL_FUNCTION f32 to_f32(u32 value) { return float(value); }
QL_FUNCTION u32 as_bits(u32 value) { return value; }
QL_FUNCTION u32 as_bits(i32 value) { return u32(value); }
QL_FUNCTION u32 bits_as(u32 bits, u32) { return bits; }
QL_FUNCTION i32 bits_as(u32 bits, i32) { return i32(bits); }
QL_FUNCTION f32 bits_as(u32 bits, f32) { return float_from_bits(bits); }
template <class T> QL_FUNCTION T from_bits(u32 bits) { return bits_as(bits, T()); }

// What one aligned access moves.
template <int N> struct alignas(4 * N) Words { u32 word[N]; };

#ifdef QL_MOVES_VECTORS
// A struct's constructors belong to one address space, so words cross between them as vectors.
QL_FUNCTION Words<1> as_words(uint piece) { return {{piece}}; }
QL_FUNCTION Words<2> as_words(uint2 piece) { return {{piece.x, piece.y}}; }
QL_FUNCTION Words<4> as_words(uint4 piece) { return {{piece.x, piece.y, piece.z, piece.w}}; }
QL_FUNCTION uint as_piece(Words<1> words) { return words.word[0]; }
QL_FUNCTION uint2 as_piece(Words<2> words) { return uint2{words.word[0], words.word[1]}; }
QL_FUNCTION uint4 as_piece(Words<4> words) { return uint4{words.word[0], words.word[1], words.word[2], words.word[3]}; }
template <int N> using Piece = decltype(as_piece(Words<N>()));
#else
template <int N> QL_FUNCTION Words<N> as_words(Words<N> piece) { return piece; }
template <int N> QL_FUNCTION Words<N> as_piece(Words<N> words) { return words; }
template <int N> using Piece = Words<N>;
#endif

// A byte position in a thread's own words. Once loops are unrolled, these are registers.
struct Registers {
  QL_THREAD u32* words;
  u32 offset;
};

// No printed name has a capital, so none meets the array's.
#define QL_REGISTERS(name, count) u32 name##Words[count]; const Registers name = {name##Words, 0}

QL_FUNCTION Registers operator+(Registers at, u32 bytes) { return {at.words, at.offset + bytes}; }
QL_FUNCTION u32 skew_of(Registers at) { return at.offset % 16; }

template <int N> QL_FUNCTION Words<N> read_words(Registers from, u32 index) {
  Words<N> words;
  QL_UNROLL
  for (int i = 0; i < N; ++i) words.word[i] = from.words[from.offset / 4 + index + i];
  return words;
}

template <int N> QL_FUNCTION void write_words(Registers to, u32 index, Words<N> words) {
  QL_UNROLL
  for (int i = 0; i < N; ++i) to.words[to.offset / 4 + index + i] = words.word[i];
}

template <int N> QL_FUNCTION u32 read_bytes(Registers from, u32 index) {
  const u32 at = from.offset + index, shift = at % 4 * 8;
  const u32 low = from.words[at / 4] >> shift;
  const u32 word = at % 4 + N > 4 ? low | from.words[at / 4 + 1] << (32 - shift) : low;
  return word & 0xffffffffu >> (32 - 8 * N);
}

// The same for the target's address spaces. Bytes are read one at a time, so at any alignment.
#define QL_READABLE(space)                                                                          \
  QL_FUNCTION u32 skew_of(const space u8* at) { return u32(reinterpret_cast<usize>(at) % 16); }     \
  template <int N> QL_FUNCTION Words<N> read_words(const space u8* from, usize index) {             \
    const space Piece<N>& piece = *reinterpret_cast<const space Piece<N>*>(from + 4 * index);       \
    return as_words(piece);                                                                         \
  }                                                                                                 \
  template <int N> QL_FUNCTION u32 read_bytes(const space u8* from, usize index) {                  \
    u32 word = 0;                                                                                   \
    QL_UNROLL for (int i = 0; i < N; ++i) word |= u32(from[index + i]) << 8 * i;                    \
    return word;                                                                                    \
  }
#define QL_WRITABLE(space)                                                                          \
  template <int N> QL_FUNCTION void write_words(space u8* to, usize index, Words<N> words) {        \
    space Piece<N>& piece = *reinterpret_cast<space Piece<N>*>(to + 4 * index);                     \
    piece = as_piece(words);                                                                        \
  }                                                                                                 \
  QL_FUNCTION void store_half(space u8* to, usize index, u32 bits) {                                \
    reinterpret_cast<space u16*>(to)[index] = u16(bits);                                            \
  }                                                                                                 \
  QL_FUNCTION void store_byte(space u8* to, usize index, u32 bits) { to[index] = u8(bits); }
QL_SPACES(QL_READABLE)
QL_SPACES(QL_WRITABLE)
#ifdef QL_CONSTANT
QL_READABLE(QL_CONSTANT)
#else
#define QL_CONSTANT
#endif

QL_FUNCTION const QL_CONSTANT u8* bytes_of(const QL_CONSTANT u32* table) {
  return reinterpret_cast<const QL_CONSTANT u8*>(table);
}

template <class P, class I> QL_FUNCTION u32 load_u8(P from, I index) { return read_bytes<1>(from, index); }
template <class P, class I> QL_FUNCTION u32 load_u16(P from, I index) { return read_bytes<2>(from, index); }
template <class P, class I> QL_FUNCTION u32 load_u32(P from, I index) { return read_bytes<4>(from, index); }

template <class T, class P, class I> QL_FUNCTION T load(P from, I index) {
  return from_bits<T>(read_words<1>(from, index).word[0]);
}

template <class P, class I, class T> QL_FUNCTION void store(P to, I index, T value) {
  write_words<1>(to, index, Words<1>{{as_bits(value)}});
}

template <int N, class To, class From> QL_FUNCTION void copy(To to, From from) {
  write_words<N>(to, 0, read_words<N>(from, 0));
}

#ifndef QL_DEFERS_COPIES
template <class To, class From> QL_FUNCTION void copy_deferred(To to, From from) { copy<4>(to, from); }
QL_FUNCTION void commit_copies() {}
template <int Left> QL_FUNCTION void await_copies() {}
#endif

#ifndef QL_HINTS_COPIES
template <class To, class From> QL_FUNCTION void copy_hinted(To to, From from, bool) { copy_deferred(to, from); }
#endif

#ifndef QL_REREADS_THREAD
QL_FUNCTION u32 reread_thread_index(Place place) { return place.thread_index; }
#endif

#ifndef QL_OVERLAPS_LAUNCHES
QL_FUNCTION void release_next_launch() {}
QL_FUNCTION void await_previous_launch() {}
#endif

}  // namespace quantloom
