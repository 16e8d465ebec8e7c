namespace quantloom {

// A position in shared memory, as aligned words and the bytes after them. Loads at offsets that
// agree modulo 4 then share their address and their shift.
struct Anchored {
  const u8* words;
  u32 skew, offset;
};

QL_FUNCTION Anchored anchor(const u8* at) {
  const u32 skew = shared_address(at) % 4;
  return {at - skew, skew, 0};
}

QL_FUNCTION Anchored operator+(Anchored at, u32 bytes) { return {at.words, at.skew, at.offset + bytes}; }

template <int N> QL_FUNCTION u32 read_bytes(Anchored from, u32 index) {
  const u32 at = from.offset + index, skew = from.skew + at % 4;
  const u8* const bytes = from.words + from.skew + at;
  if (N < 4) return N == 1 ? bytes[0] : bytes[0] | bytes[1] << 8;
  const u32* const words = reinterpret_cast<const u32*>(from.words + (skew & 4)) + at / 4;
  return funnel(words[0], words[1], 8 * skew);
}

}  // namespace quantloom

