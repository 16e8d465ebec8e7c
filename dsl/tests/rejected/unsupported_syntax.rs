use quantloom_dsl::prelude::*;

#[dsl]
fn repeats(bits: u32) -> u32 {
    let mut rest = bits;
    while rest > 1 {
        rest >>= 1;
    }
    rest
}

#[dsl]
fn leaves_early(bits: u32) -> u32 {
    if bits == 0 {
        return 1;
    }
    bits
}

#[dsl]
fn prints(bits: u32) -> u32 {
    println!("{bits:?}");
    bits
}

#[dsl]
fn widens(bits: u32) -> f32 {
    (bits as f64) as f32
}

fn main() {}
