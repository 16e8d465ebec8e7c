//! The answer key: ggml 0.26.0's scalar code, compiled without FMA.
//!
//! Functions take ggml's type ids. They serve tests, so they panic when misused: on an id that is
//! not one of ggml's block types, or on a length that is not a whole number of blocks.

#![allow(unsafe_code, reason = "this crate is the boundary to ggml's C")]

mod ffi;

use std::ffi::CStr;
use std::ptr;
use std::sync::{Mutex, Once, PoisonError};

use ffi::Blocks;

/// The id of Q8_0, a partner type.
pub const Q8_0: u32 = 8;
/// The id of Q8_1, a partner type. ggml cannot dequantise it.
pub const Q8_1: u32 = 9;
/// The id of Q8_K, a partner type.
pub const Q8_K: u32 = 15;

/// The ids of all of ggml's block types, in order.
pub fn block_types() -> impl Iterator<Item = u32> {
    (0..=u8::MAX.into()).filter(|&type_id| ffi::reference_is_block_type(type_id))
}

/// The weights and the bytes in one block.
pub fn layout(type_id: u32) -> (usize, usize) {
    check_block_type(type_id);
    // SAFETY: the id is in ggml's table of types.
    unsafe { (ffi::ggml_blck_size(type_id) as usize, ffi::ggml_type_size(type_id)) }
}

/// ggml's name for a type, such as `"q4_K"`.
pub fn name(type_id: u32) -> &'static str {
    check_block_type(type_id);
    // SAFETY: the id is in ggml's table of types, whose names are string literals.
    let name = unsafe { CStr::from_ptr(ffi::ggml_type_name(type_id)) };
    name.to_str().expect("ggml's type names are ASCII")
}

/// The type that activations are quantised to for a dot, or `None` if ggml has no such dot.
pub fn partner(type_id: u32) -> Option<u32> {
    ffi::reference_partner(type_id).try_into().ok()
}

/// Decodes whole blocks with `dequantize_row_*`.
pub fn dequantise(type_id: u32, blocks: &[u8]) -> Vec<f32> {
    assert_ne!(type_id, Q8_1, "ggml has no decoder for q8_1");
    let count = weights_in(type_id, blocks.len());
    let (blocks, mut values) = (Blocks::copy_of(blocks), vec![0.0; count]);
    // SAFETY: the type has a decoder, and both buffers hold `count` weights.
    unsafe { ffi::reference_dequantise(type_id, blocks.as_ptr(), values.as_mut_ptr(), count as i64) };
    values
}

/// Quantises to [`Q8_0`], [`Q8_1`] or [`Q8_K`] with `quantize_row_*_ref`.
pub fn quantise_activations(partner_type: u32, x: &[f32]) -> Vec<u8> {
    activation_blocks(partner_type, x).to_vec()
}

/// Encodes whole blocks with `quantize_row_*_ref`.
pub fn encode(type_id: u32, x: &[f32]) -> Vec<u8> {
    assert!(x.iter().all(|value| value.is_finite()), "weights must be finite");
    reference_blocks(type_id, x).to_vec()
}

/// Quantises `x` to the type's partner, and takes `ggml_vec_dot_*_generic` with a row of weights.
pub fn dot(type_id: u32, weights_row: &[u8], x: &[f32]) -> f32 {
    static TABLES: Once = Once::new();
    // SAFETY: only the dots read the tables, and `Once` holds them back until they are filled.
    TABLES.call_once(|| unsafe { ffi::reference_fill_tables() });

    let partner = partner(type_id).unwrap_or_else(|| panic!("ggml has no dot for type {type_id}"));
    assert_eq!(weights_in(type_id, weights_row.len()), x.len(), "the rows differ in length");
    let count = i32::try_from(x.len()).expect("ggml counts a row in an int");
    let (weights, activations) = (Blocks::copy_of(weights_row), activation_blocks(partner, x));
    // SAFETY: the type has a dot, and both buffers hold `count` weights in whole blocks.
    unsafe { ffi::reference_dot(type_id, weights.as_ptr(), activations.as_ptr(), count) }
}

/// Quantises finite `values`, in rows of `width`, as `llama-quantize` does.
///
/// The types that need an importance matrix get a uniform one. An IQ type's first use builds
/// ggml's search tables, which can take seconds.
pub fn quantise_weights(type_id: u32, values: &[f32], width: usize) -> Vec<u8> {
    let row_bytes = bytes_for(type_id, width);
    assert!(width > 0 && values.len().is_multiple_of(width), "not whole rows of {width}");
    assert!(values.iter().all(|value| value.is_finite()), "weights must be finite");
    if matches!(type_id, Q8_1 | Q8_K) {
        return quantise_activations(type_id, values);
    }
    build_search_tables(type_id);

    let rows = values.len() / width;
    let mut blocks = Blocks::zeroed(rows * row_bytes);
    let uniform = vec![1.0; width];
    // SAFETY: the type has a quantiser, whose tables are built and so are only read. Both buffers
    // hold `rows` rows of whole blocks, and the importance matrix holds one row.
    unsafe {
        let needs_importance = ffi::ggml_quantize_requires_imatrix(type_id);
        let importance = if needs_importance { uniform.as_ptr() } else { ptr::null() };
        let (source, target) = (values.as_ptr(), blocks.as_mut_ptr());
        ffi::ggml_quantize_chunk(type_id, source, target, 0, rows as i64, width as i64, importance);
    }
    blocks.to_vec()
}

fn build_search_tables(type_id: u32) {
    static BUILDING: Mutex<()> = Mutex::new(());
    let _alone = BUILDING.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: the lock stands in for ggml's critical section, and a table is built only once.
    unsafe { ffi::ggml_quantize_init(type_id) };
}

fn activation_blocks(type_id: u32, x: &[f32]) -> Blocks {
    assert!(matches!(type_id, Q8_0 | Q8_1 | Q8_K), "type {type_id} is not a partner type");
    reference_blocks(type_id, x)
}

fn reference_blocks(type_id: u32, x: &[f32]) -> Blocks {
    // Zeroed, because ggml leaves the sums of an all-zero Q8_K block unwritten.
    let mut blocks = Blocks::zeroed(bytes_for(type_id, x.len()));
    // SAFETY: the shim aborts unless the type has a quantiser, and both buffers hold `x.len()` weights in whole blocks.
    unsafe { ffi::reference_quantise(type_id, x.as_ptr(), blocks.as_mut_ptr(), x.len() as i64) };
    blocks
}

fn check_block_type(type_id: u32) {
    assert!(ffi::reference_is_block_type(type_id), "ggml has no block type {type_id}");
}

fn weights_in(type_id: u32, bytes: usize) -> usize {
    let (block_weights, block_bytes) = layout(type_id);
    assert!(bytes.is_multiple_of(block_bytes), "{bytes} bytes are not whole blocks");
    bytes / block_bytes * block_weights
}

fn bytes_for(type_id: u32, weights: usize) -> usize {
    let (block_weights, block_bytes) = layout(type_id);
    assert!(weights.is_multiple_of(block_weights), "{weights} weights are not whole blocks");
    weights / block_weights * block_bytes
}
