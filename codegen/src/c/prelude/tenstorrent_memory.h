
namespace quantloom {

#ifndef QL_DATAFLOW

// Outside a kernel, a table is read where the compiler put it.
struct L1 {
  static const u8* table(const u32* words, u32) { return bytes_of(words); }
};

#else

// Every tensor is interleaved over DRAM in pages of this size, and moves a page at a time. Pages
// start on multiples of 64 in DRAM and in L1, which meets the NoC's rules on every chip.
constexpr u32 PAGE_BYTES = 1024;

#define QL_INLINE inline __attribute__((always_inline))
#define QL_OUTLINE __attribute__((noinline))

typedef u32 __attribute__((may_alias)) AnyWord;
typedef u16 __attribute__((may_alias)) AnyHalf;

// A byte position in circular buffer 0. That holds tables and arrays, for which a core's stack and
// static data are too small.
struct L1 {
  u8* byte;

  static QL_INLINE L1 at(u32 offset) { return {reinterpret_cast<u8*>(get_write_ptr(0) + offset)}; }
  // The array goes unused, so it takes no room in the binary.
  static QL_INLINE L1 table(const u32*, u32 offset) { return at(offset); }
};

QL_INLINE L1 operator+(L1 at, u32 bytes) { return {at.byte + bytes}; }
QL_INLINE L1 operator-(L1 at, u32 bytes) { return {at.byte - bytes}; }
QL_INLINE u32 address_of(const void* byte) { return reinterpret_cast<__UINTPTR_TYPE__>(byte); }
QL_INLINE u32 skew_of(L1 at) { return address_of(at.byte) % 16; }

template <int N> QL_INLINE Words<N> read_words(L1 from, u32 index) {
  Words<N> words;
#pragma GCC unroll 4
  for (int i = 0; i < N; ++i) words.word[i] = reinterpret_cast<const AnyWord*>(from.byte)[index + i];
  return words;
}

template <int N> QL_INLINE void write_words(L1 to, u32 index, Words<N> words) {
#pragma GCC unroll 4
  for (int i = 0; i < N; ++i) reinterpret_cast<AnyWord*>(to.byte)[index + i] = words.word[i];
}

// A misaligned word load gives the wrong bytes without a fault, so no compiler may merge these.
template <int N> QL_INLINE u32 read_bytes(L1 from, u32 index) {
  const volatile u8* bytes = from.byte + index;
  u32 word = 0;
#pragma GCC unroll 4
  for (int i = 0; i < N; ++i) word |= u32(bytes[i]) << 8 * i;
  return word;
}

QL_INLINE usize noc_address(u32 tensor, u32 page) {
  return TensorAccessor(TensorAccessorArgs<0>(), tensor, PAGE_BYTES).get_noc_addr(page);
}

// The compiler cannot see that the NoC reads and writes L1.
QL_INLINE void compiler_fence() { asm volatile("" ::: "memory"); }

static QL_OUTLINE void read_page(u32 tensor, u32 page, u8* to) {
  compiler_fence();
  noc_async_read(noc_address(tensor, page), address_of(to), PAGE_BYTES);
  noc_async_read_barrier();
  compiler_fence();
}

// A direct-mapped cache of an input's pages.
struct alignas(64) Reader {
  static constexpr u32 LINES = 8;
  u8 lines[LINES][PAGE_BYTES];
  u32 pages[LINES];
  u32 tensor;

  void open(u32 address) {
    tensor = address;
    for (u32& page : pages) page = ~0u;
  }

  // Where the byte at `offset` is, until the next call.
  QL_OUTLINE L1 locate(usize offset) {
    const u32 page = offset / PAGE_BYTES, line = page % LINES;
    if (pages[line] != page) {
      pages[line] = page;
      read_page(tensor, page, lines[line]);
    }
    return {lines[line] + offset % PAGE_BYTES};
  }
};

// Combines an output's consecutive writes. It sends those bytes alone, because their neighbours
// may be another core's, or not the kernel's at all.
struct alignas(64) Writer {
  u8 line[PAGE_BYTES];
  u32 tensor, page, start, end;

  void open(u32 address) {
    tensor = address;
    page = start = end = 0;
  }

  QL_OUTLINE void flush() {
    if (start == end) return;
    compiler_fence();
    noc_async_write(address_of(line + start), noc_address(tensor, page) + start, end - start);
    noc_async_write_barrier();
    compiler_fence();
    start = end;
  }

  // Where to put `size` bytes for `offset`. They are aligned, so they lie in one page.
  QL_OUTLINE L1 claim(usize offset, u32 size) {
    const u32 wanted = offset / PAGE_BYTES, at = offset % PAGE_BYTES;
    if (wanted != page || at < start || at > end) {
      flush();
      page = wanted;
      start = end = at;
    }
    end = max(end, at + size);
    return {line + at};
  }
};

// A byte position in a tensor.
template <class Channel> struct Dram {
  Channel* channel;
  usize offset;
};

template <class C> QL_INLINE Dram<C> operator+(Dram<C> at, usize bytes) { return {at.channel, at.offset + bytes}; }
template <class C> QL_INLINE Dram<C> operator-(Dram<C> at, usize bytes) { return {at.channel, at.offset - bytes}; }
template <class C> QL_INLINE u32 skew_of(Dram<C> at) { return at.offset % 16; }

template <int N> QL_INLINE Words<N> read_words(Dram<Reader> from, usize index) {
  return read_words<N>(from.channel->locate(from.offset + 4 * index), 0);
}

template <int N> QL_OUTLINE u32 read_across_pages(Reader* reader, usize offset) {
  if (offset % PAGE_BYTES <= PAGE_BYTES - N) return read_bytes<N>(reader->locate(offset), 0);
  u32 word = 0;
  for (int i = 0; i < N; ++i) word |= read_bytes<1>(reader->locate(offset + i), 0) << 8 * i;
  return word;
}

template <int N> QL_INLINE u32 read_bytes(Dram<Reader> from, usize index) {
  return read_across_pages<N>(from.channel, from.offset + index);
}

template <int N> QL_INLINE void write_words(Dram<Writer> to, usize index, Words<N> words) {
  write_words<N>(to.channel->claim(to.offset + 4 * index, 4 * N), 0, words);
}

QL_INLINE void store_half(Dram<Writer> to, usize index, u32 bits) {
  *reinterpret_cast<AnyHalf*>(to.channel->claim(to.offset + 2 * index, 2).byte) = u16(bits);
}

// The common runtime arguments in order, and this core's own two.
struct Arguments {
  u32 next = 0;

  static QL_INLINE u32 first_group() { return get_arg_val<uint32_t>(0); }
  static QL_INLINE u32 end_group() { return get_arg_val<uint32_t>(1); }

  QL_INLINE u32 word() { return get_common_arg_val<uint32_t>(next++); }

  QL_INLINE usize size() {
    const usize low = word();
    return low | usize(word()) << 32;
  }

  // Copies the tensor of tables to the start of L1.
  QL_INLINE void load_tables(u32 pages) {
    const u32 tensor = word();
    for (u32 page = 0; page < pages; ++page) read_page(tensor, page, L1::at(page * PAGE_BYTES).byte);
  }

  // A tensor and an offset into it, whose channel has the bytes of L1 from `Start` to `End`.
  template <class Channel, u32 Start, u32 End> QL_INLINE Dram<Channel> buffer() {
    static_assert(Start % alignof(Channel) == 0 && Start + sizeof(Channel) == End, "L1 is laid out for this channel");
    Channel* channel = reinterpret_cast<Channel*>(L1::at(Start).byte);
    channel->open(word());
    return {channel, size()};
  }
};

#endif

}  // namespace quantloom
