//! Turns the DSL's names into identifiers that are free in every dialect.

use quantloom_dsl::naming::{numbered, plain};

/// Keywords of C++, CUDA and Metal, common macros, and what the preludes define.
const RESERVED: &str = "\
    alignas alignof and and_eq asm assert auto bitand bitor bool break buffer case catch char class compl concept \
    const const_cast constant consteval constexpr constinit continue decltype default delete device do double \
    dynamic_cast else enum errno explicit export extern false float for fragment friend goto half if inline int \
    kernel linux long main metal mutable namespace new noexcept not not_eq nullptr operator or or_eq private \
    protected public register reinterpret_cast requires restrict return short signed sizeof static static_assert \
    static_cast std struct switch template this thread thread_local threadgroup throw true try typedef typeid \
    typename typeof uint union unix unsigned using vertex virtual void volatile wchar_t while xor xor_eq \
    anchor as_bits await_copies await_previous_launch barrier bytes_of commit_copies copy copy_deferred copy_hinted \
    count_ones dot4 f16_to_f32 f32 f32_to_f16 from_bits funnel i32 in_register leading_zeros load load_bytes load_u16 load_u32 \
    load_u8 matrix_tiles max min multiply_within panel_byte permute permute_by_bytes permute_or_sign place prefetch \
    quantloom release_next_launch reread_thread_index skew_of store store_byte store_half take_role tile_barrier \
    to_f32 to_i32 u16 u32 u8 usize warpgroup_matrix_tiles";

/// `name` in plain ASCII, clear of reserved words.
pub fn sanitise(name: &str) -> String {
    let plain = plain(name);
    if RESERVED.split_ascii_whitespace().any(|word| word == plain) { plain + "_" } else { plain }
}

/// `name`, sanitised, and numbered if that is taken.
pub fn unique(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    numbered(&sanitise(name), is_taken)
}

/// The template parameter for the type of the pointer `name`. It keeps an underscore before a digit, so that no two
/// names have the same.
pub fn pointer_type(name: &str) -> String {
    let capitalised = |part: &str| match part.split_at(1) {
        (first, _) if first.starts_with(|c: char| c.is_ascii_digit()) => format!("_{part}"),
        (first, rest) => first.to_ascii_uppercase() + rest,
    };
    name.split_terminator('_').map(capitalised).collect::<String>() + "Ptr"
}
