namespace quantloom {

// The byte at which a row has one of its pieces, among panels with the 128-byte swizzle.
template <int Panels> QL_FUNCTION u32 panel_byte(u32 row, u32 piece) {
  return (row / 8 * Panels + piece / 8) * 1024 + row % 8 * 128 + (piece % 8 ^ row % 8) * 16;
}

}  // namespace quantloom
