//! Matrix tiles as packed dots.

use quantloom_dsl::build::Rewrite;
use quantloom_dsl::ir::{MatrixTiles, StatementKind, TileShape};
use quantloom_dsl::prelude::*;

use crate::target::Native;

pub fn lower(statement: &StatementKind, native: &Native) -> Rewrite {
    match *statement {
        StatementKind::MatrixTiles(MatrixTiles { sums, lane, a, b, ref shape }) if !native.matrix_tiles => {
            dot_tiles(shape, sums.into(), Val::from(lane), a.into(), b.into());
            Rewrite::Replaced
        }
        _ => Rewrite::Keep,
    }
}

#[dsl]
fn dot_tiles(shape: &TileShape, sums: Array<i32>, lane: u32, a: Array<u32>, b: Array<u32>) {
    #[unroll]
    for i in 0..4 * shape.down * shape.across {
        let row = a.at((i / (4 * shape.across) * 16 + i / 2 % 2 * 8 + lane / 4) * shape.a_pitch);
        let column = b.at((i / 4 % shape.across * 8 + lane % 4 * 2 + i % 2) * shape.b_pitch);
        let mut sum = 0;
        #[unroll]
        for word in 0..shape.depth / 4 {
            sum = dot4(row[word], column[word], sum);
        }
        sums[i] = sum;
    }
}
