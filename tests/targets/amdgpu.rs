//! Reads AMD machine code for float operations that are fused or approximate.
//!
//! AMD divides integers through a float reciprocal, and then corrects the quotient. So a reciprocal
//! is harmless if it is an integer's, and a fused operation if it works on such an estimate.

use std::collections::HashMap;

/// 2³² as a float, which joins the halves of a 64-bit divisor.
const TWO_TO_THE_32: &str = "0x4f800000";
/// The scalar unit negates a float by flipping this bit.
const SIGN: &str = "0x80000000";

#[derive(Clone, Copy, PartialEq)]
enum Holds {
    /// An integer, converted to a float.
    Integer,
    /// A step from its reciprocal to a quotient.
    Estimate,
}

pub fn check_floats(listing: &str) -> Result<(), String> {
    let mut registers = HashMap::new();
    let instructions = listing.lines().flat_map(|line| line.split(['/', ';']).next()).flat_map(|line| line.split("::"));
    let mut multiplies = false;
    for instruction in instructions.map(str::trim).filter(|text| text.starts_with("v_") || text.starts_with("s_")) {
        let mut words = instruction.split([' ', ',']).filter(|word| !word.is_empty());
        let (Some(name), Some(result)) = (words.next(), words.next()) else { continue };
        let is = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let sources: Vec<_> = words.map(|word| word.trim_matches(['-', '|'])).collect();
        let reads = |wanted| sources.iter().any(|source| registers.get(source) == Some(&wanted));
        let is_float = is(&["_f32", "_f16", "_mix"]);

        let holds = if is(&["_cvt_f32_u", "_cvt_f32_i"]) {
            Some(Holds::Integer)
        } else if is_float && is(&["_rcp", "_div"]) {
            if !reads(Holds::Integer) {
                return Err(format!("an approximate division: {instruction}"));
            }
            Some(Holds::Estimate)
        } else if is(&["_mov_", "_readfirstlane"]) || (is(&["_xor_"]) && sources.contains(&SIGN)) {
            sources.iter().find_map(|source| registers.get(source)).copied()
        } else if is_float && reads(Holds::Estimate) && !is(&["_cvt", "_cmp"]) {
            Some(Holds::Estimate)
        } else if is_float && is(&["_fma", "_mad", "_mac"]) {
            // The compiler may know that the upper half is zero.
            let adds_nothing = sources.contains(&"0") && registers.get(result) == Some(&Holds::Integer);
            if !sources.contains(&TWO_TO_THE_32) && !adds_nothing {
                return Err(format!("a fused operation: {instruction}"));
            }
            Some(Holds::Integer)
        } else {
            multiplies |= is(&["_mul_f32"]);
            None
        };
        // These name no result, so their first operand is only read.
        if !name.starts_with("s_cmp") && !name.starts_with("v_cmpx") {
            match holds {
                Some(holds) => registers.insert(result, holds),
                None => registers.remove(result),
            };
        }
    }
    // Every kernel scales something, so a listing without this was not understood.
    if multiplies { Ok(()) } else { Err("no float is multiplied".into()) }
}
