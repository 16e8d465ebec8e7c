
namespace quantloom {

#ifndef QL_DATAFLOW

// Outside a kernel, a table is read where the compiler put it.
struct L1 {
  static const u8* table(const u32* words, u32) { return bytes_of(words); }
};

#else

// A tensor is interleaved over DRAM in pages. Its channel holds it in lines, whatever their size.
constexpr u32 LINE_BYTES = 1024, USUAL_PAGE_BYTES = 1024;
// A transfer's two ends have to agree modulo these, on the strictest chip. A page starts on a multiple of the chip's own.
constexpr u32 READ_ALIGNMENT = 64, WRITE_ALIGNMENT = 16;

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

// The compiler cannot see that the NoC reads and writes L1.
QL_INLINE void compiler_fence() { asm volatile("" ::: "memory"); }

// Waits until this core's stores to L1 have landed, which starting a transfer does not, nor a `fence`. A load
// waits for a store to the same address, and an instruction that uses its result waits for the load.
QL_INLINE void settle(u32* scratch) {
  u32 loaded;
  asm volatile("sw zero, 0(%1)\n\tlw %0, 0(%1)\n\taddi zero, %0, 0" : "=&r"(loaded) : "r"(scratch) : "memory");
}

QL_INLINE void move_bytes(u8* to, const volatile u8* from, u32 size) {
  for (u32 i = 0; i < size; ++i) to[i] = from[i];
}

static QL_OUTLINE void read_dram(usize from, u8* to, u32 size) {
  compiler_fence();
  noc_async_read(from, address_of(to), size);
  noc_async_read_barrier();
  compiler_fence();
}

struct Tensor {
  u32 address, page_bytes;

  QL_INLINE usize noc_address(u32 page) const {
    return TensorAccessor(TensorAccessorArgs<0>(), address, page_bytes).get_noc_addr(page);
  }

  // The page that has the byte at `offset`, and its place there.
  struct Byte { u32 page, at; };
  QL_INLINE Byte find(usize offset) const {
    const u32 page = offset >> 32 ? offset / page_bytes : u32(offset) / page_bytes;
    return {page, u32(offset) - page * page_bytes};
  }
};

// A direct-mapped cache of an input. A line holds only the pages that were asked for, as the next may not exist.
struct alignas(READ_ALIGNMENT) Reader {
  static constexpr u32 LINES = 8;
  u8 lines[LINES][LINE_BYTES];
  // Bytes arrive here when their place in a line disagrees with that in their page.
  u8 landing[LINE_BYTES + READ_ALIGNMENT];
  struct Held { u32 number, start, end; } held[LINES];
  Tensor tensor;
  u32 scratch;

  void open(Tensor given) {
    tensor = given;
    for (Held& each : held) each.number = ~0u;
  }

  // Reads what a line has in common with the page of its byte `at`, and adds that to the bytes before it.
  QL_OUTLINE void fetch(u32 number, u32 at) {
    const Tensor::Byte byte = tensor.find(usize(number) * LINE_BYTES + at);
    const u32 before = min(at, byte.at), start = at - before, end = min(LINE_BYTES, at + tensor.page_bytes - byte.at);
    const u32 from = byte.at - before, lead = from % READ_ALIGNMENT;
    u8* const to = lines[number % LINES] + start;
    const bool is_direct = lead == 0 && start % READ_ALIGNMENT == 0;
    read_dram(tensor.noc_address(byte.page) + (from - lead), is_direct ? to : landing, lead + end - start);
    if (!is_direct) {
      move_bytes(to, landing + lead, end - start);
      settle(&scratch);
    }
    Held& line = held[number % LINES];
    line = {number, line.number == number && line.end == start ? line.start : start, end};
  }

  // Where the `size` bytes at `offset` are, until the next call. They lie in one line.
  QL_OUTLINE L1 locate(usize offset, u32 size) {
    const u32 number = offset / LINE_BYTES, at = offset % LINE_BYTES;
    const Held& line = held[number % LINES];
    if (line.number != number || at < line.start || at >= line.end) fetch(number, at);
    while (line.end < at + size) fetch(number, line.end);
    return {lines[number % LINES] + at};
  }
};

// Combines an output's consecutive writes. It sends those bytes alone, because their neighbours
// may be another core's, or not the kernel's at all.
struct alignas(READ_ALIGNMENT) Writer {
  // Bytes move back into this room when their place in the line disagrees with that in their page.
  u8 room[WRITE_ALIGNMENT];
  u8 line[LINE_BYTES];
  Tensor tensor;
  u32 number, start, end, scratch;

  void open(Tensor given) {
    tensor = given;
    number = start = end = 0;
  }

  QL_OUTLINE void flush() {
    while (start < end) {
      const Tensor::Byte byte = tensor.find(usize(number) * LINE_BYTES + start);
      const u32 size = min(end - start, tensor.page_bytes - byte.at), back = (start - byte.at) % WRITE_ALIGNMENT;
      u8* const from = reinterpret_cast<u8*>(this) + (sizeof room + start - back);
      if (back) move_bytes(from, line + start, size);
      settle(&scratch);
      noc_async_write(address_of(from), tensor.noc_address(byte.page) + byte.at, size);
      noc_async_write_barrier();
      compiler_fence();
      start += size;
    }
  }

  // Where to put `size` bytes for `offset`. They are aligned, so they lie in one line.
  QL_OUTLINE L1 claim(usize offset, u32 size) {
    const u32 wanted = offset / LINE_BYTES, at = offset % LINE_BYTES;
    if (wanted != number || at < start || at > end) {
      flush();
      number = wanted;
      start = end = at;
    }
    end = max(end, at + size);
    return {line + at};
  }

  // A byte of the tensor, once all that was written has gone. The line is then free to receive it.
  QL_OUTLINE u32 read_back(usize offset) {
    flush();
    const Tensor::Byte byte = tensor.find(offset);
    const u32 lead = byte.at % READ_ALIGNMENT;
    u8* const landing = line + (READ_ALIGNMENT - sizeof room);
    settle(&scratch);
    read_dram(tensor.noc_address(byte.page) + (byte.at - lead), landing, lead + 1);
    return read_bytes<1>(L1{landing}, lead);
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
  return read_words<N>(from.channel->locate(from.offset + 4 * index, 4 * N), 0);
}

template <int N> QL_OUTLINE u32 read_across_lines(Reader* reader, usize offset) {
  if (offset % LINE_BYTES <= LINE_BYTES - N) return read_bytes<N>(reader->locate(offset, N), 0);
  u32 word = 0;
  for (int i = 0; i < N; ++i) word |= read_bytes<1>(reader->locate(offset + i, 1), 0) << 8 * i;
  return word;
}

template <int N> QL_INLINE u32 read_bytes(Dram<Reader> from, usize index) {
  return read_across_lines<N>(from.channel, from.offset + index);
}

template <int N> QL_INLINE void write_words(Dram<Writer> to, usize index, Words<N> words) {
  write_words<N>(to.channel->claim(to.offset + 4 * index, 4 * N), 0, words);
}

QL_INLINE void store_half(Dram<Writer> to, usize index, u32 bits) {
  *reinterpret_cast<AnyHalf*>(to.channel->claim(to.offset + 2 * index, 2).byte) = u16(bits);
}

QL_INLINE void store_byte(Dram<Writer> to, usize index, u32 bits) { *to.channel->claim(to.offset + index, 1).byte = u8(bits); }

template <int N> QL_INLINE u32 read_bytes(Dram<Writer> from, usize index) {
  u32 word = 0;
  for (int i = 0; i < N; ++i) word |= from.channel->read_back(from.offset + index + i) << 8 * i;
  return word;
}

template <int N> QL_INLINE Words<N> read_words(Dram<Writer> from, usize index) {
  Words<N> words;
  for (int i = 0; i < N; ++i) words.word[i] = read_bytes<4>(from, 4 * (index + i));
  return words;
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
    const Tensor tensor = {word(), USUAL_PAGE_BYTES};
    for (u32 page = 0; page < pages; ++page) read_dram(tensor.noc_address(page), L1::at(page * USUAL_PAGE_BYTES).byte, USUAL_PAGE_BYTES);
  }

  // A tensor's address, an offset of 40 bits into it, and above that its page size or 0. Its channel has the bytes
  // of L1 from `Start` to `End`.
  template <class Channel, u32 Start, u32 End> QL_INLINE Dram<Channel> buffer() {
    static_assert(Start % alignof(Channel) == 0 && Start + sizeof(Channel) == End, "L1 is laid out for this channel");
    Channel* channel = reinterpret_cast<Channel*>(L1::at(Start).byte);
    const u32 address = word();
    const usize place = size();
    channel->open({address, place >> 40 ? u32(place >> 40) : USUAL_PAGE_BYTES});
    return {channel, place << 24 >> 24};
  }
};

#endif

}  // namespace quantloom
