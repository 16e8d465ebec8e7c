namespace quantloom {

// A float whose operators are the exact ones above.
struct f32 {
  float value;
  f32() = default;
  QL_METHOD f32(float value) : value(value) {}
};

QL_FUNCTION u32 as_bits(f32 a) { return exact::to_bits(a.value); }
QL_FUNCTION f32 float_from_bits(u32 bits) { return exact::from_bits(bits); }
QL_FUNCTION i32 to_i32(f32 a) { return i32(a.value); }
QL_FUNCTION f32 f16_to_f32(u32 bits) { return exact::f16_to_f32(u16(bits)); }

QL_FUNCTION f32 operator-(f32 a) { return float_from_bits(as_bits(a) ^ 0x80000000u); }
QL_FUNCTION f32 operator+(f32 a, f32 b) { return exact::add(a.value, b.value); }
QL_FUNCTION f32 operator-(f32 a, f32 b) { return exact::subtract(a.value, b.value); }
QL_FUNCTION f32 operator*(f32 a, f32 b) { return exact::multiply(a.value, b.value); }
QL_FUNCTION void operator+=(f32& a, f32 b) { a = a + b; }
QL_FUNCTION void operator-=(f32& a, f32 b) { a = a - b; }
QL_FUNCTION void operator*=(f32& a, f32 b) { a = a * b; }
QL_FUNCTION bool operator==(f32 a, f32 b) { return exact::equal(a.value, b.value); }
QL_FUNCTION bool operator!=(f32 a, f32 b) { return !(a == b); }
QL_FUNCTION bool operator<(f32 a, f32 b) { return exact::less(a.value, b.value); }
QL_FUNCTION bool operator<=(f32 a, f32 b) { return exact::less_or_equal(a.value, b.value); }
QL_FUNCTION bool operator>(f32 a, f32 b) { return b < a; }
QL_FUNCTION bool operator>=(f32 a, f32 b) { return b <= a; }

#ifdef QL_ROUNDS_EXACTLY
QL_FUNCTION u32 f32_to_f16(f32 a) { return exact::f32_to_f16(a.value); }
QL_FUNCTION f32 operator/(f32 a, f32 b) { return exact::divide(a.value, b.value); }
QL_FUNCTION void operator/=(f32& a, f32 b) { a = a / b; }
#endif

// Lets a caller's own kernel decode into a plain array.
template <class I> QL_FUNCTION void store(float* to, I index, f32 a) { to[index] = a.value; }

}  // namespace quantloom

