use quantloom_dsl::prelude::*;

#[dsl]
fn cast(block: Bytes) -> u32 {
    let words = block as *const u32;
    0
}

#[dsl]
fn follow(block: Bytes) -> u32 {
    *block
}

#[dsl]
fn retype(block: Bytes) -> u32 {
    let words: Array<u32> = block.at(2);
    words[0]
}

fn main() {}
