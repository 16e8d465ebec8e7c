//! The C functions of ggml and of `shim.c`, and memory fit to hand to them.

use std::ffi::{c_char, c_void};

// SAFETY: these match the declarations in `ggml.h` and `shim.c`. The two that are marked safe
// accept any number and read only constants.
unsafe extern "C" {
    pub safe fn reference_is_block_type(type_id: u32) -> bool;
    pub safe fn reference_partner(type_id: u32) -> i32;
    pub fn reference_fill_tables();
    pub fn reference_dot(type_id: u32, weights: *const c_void, x: *const c_void, count: i32) -> f32;
    pub fn reference_dequantise(type_id: u32, blocks: *const c_void, values: *mut f32, count: i64);
    pub fn reference_quantise(type_id: u32, values: *const f32, blocks: *mut c_void, count: i64);

    pub fn ggml_type_name(type_id: u32) -> *const c_char;
    pub fn ggml_blck_size(type_id: u32) -> i64;
    pub fn ggml_type_size(type_id: u32) -> usize;
    pub fn ggml_quantize_requires_imatrix(type_id: u32) -> bool;
    pub fn ggml_quantize_init(type_id: u32);
    pub fn ggml_quantize_chunk(
        type_id: u32,
        values: *const f32,
        blocks: *mut c_void,
        start: i64,
        rows: i64,
        width: i64,
        importance: *const f32,
    ) -> usize;
}

/// Bytes that are aligned for any of ggml's block structs, which a `&[u8]` need not be.
pub struct Blocks {
    words: Vec<u64>,
    bytes: usize,
}

impl Blocks {
    pub fn zeroed(bytes: usize) -> Self {
        Self { words: vec![0; bytes.div_ceil(8)], bytes }
    }

    pub fn copy_of(bytes: &[u8]) -> Self {
        let words = bytes.chunks(8).map(|chunk| {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            u64::from_ne_bytes(word)
        });
        Self { words: words.collect(), bytes: bytes.len() }
    }

    pub fn as_ptr(&self) -> *const c_void {
        self.words.as_ptr().cast()
    }

    pub fn as_mut_ptr(&mut self) -> *mut c_void {
        self.words.as_mut_ptr().cast()
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.words.iter().flat_map(|word| word.to_ne_bytes()).take(self.bytes).collect()
    }
}
