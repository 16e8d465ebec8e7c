namespace quantloom {

// A position in shared memory, and its distance from an aligned word. Loads at offsets that agree
// modulo 4 share their address and their shift, which are constants where that distance is one.
struct Anchored {
  const u8* start;
  u32 skew, offset;
};

QL_FUNCTION Anchored anchor(const u8* words, u32 bytes) { return {words + bytes, bytes % 4, 0}; }
QL_FUNCTION Anchored operator+(Anchored at, u32 bytes) { return {at.start, at.skew, at.offset + bytes}; }
QL_FUNCTION const u8* operator-(Anchored at, u32 bytes) { return at.start + at.offset - bytes; }
QL_FUNCTION u32 skew_of(Anchored at) { return skew_of(at.start + at.offset); }

template <int N> QL_FUNCTION Words<N> read_words(Anchored from, usize index) {
  return read_words<N>(from.start + from.offset, index);
}

template <int N> QL_FUNCTION u32 read_bytes(Anchored from, u32 index) {
  const u32 at = from.offset + index, skew = (from.skew + at % 4) % 4;
  const u8* const bytes = from.start + at;
  if (N == 1) return bytes[0];
  if (N == 2) {
    // Loads behind a test of the skew would not merge with their equals.
    const u32 pair = *reinterpret_cast<const u16*>(from.start - skew % 2 + at);
    const u32 straddling = permute(pair, bytes[1], 0x3241);
    return skew % 2 == 0 ? pair : straddling;
  }
  const u32* const words = reinterpret_cast<const u32*>(from.start - skew + at);
  return funnel(words[0], words[1], 8 * skew);
}

}  // namespace quantloom
