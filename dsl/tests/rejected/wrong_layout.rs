use quantloom_dsl::prelude::*;

#[derive(Layout)]
#[layout(bytes = 20)]
struct TwoBytesShort {
    d: f16,
    qs: [u8; 16],
}

#[derive(Layout)]
struct NoStatedSize {
    d: f16,
}

fn main() {}
