//! Matrix tiles where four neighbouring threads hand their parts of a row to each other through shared memory.

use quantloom_dsl::build::{Handle, Rewrite, emit, push, type_of};
use quantloom_dsl::ir::{MatrixTiles, MemoryId, Op, SharedTiles, StatementKind, TileShape, Type};
use quantloom_dsl::prelude::*;

use crate::native::Tiles;

/// `exchange` is the shared memory that all of a kernel's matrix tiles take turns with, once it has one.
pub fn lower(statement: &StatementKind, tiles: Tiles, threads: u32, exchange: &mut Option<MemoryId>) -> Rewrite {
    let StatementKind::MatrixTiles(MatrixTiles { sums, a, b, first, ref shape }) = *statement else {
        return Rewrite::Keep;
    };
    let tiles = tiles.of(shape);
    let mut operands = || {
        let id = *exchange.get_or_insert_with(|| new_exchange(tiles.exchange_words(threads)));
        let exchange = emit(Type::Pointer(id), Op::Address(id)).operand().into();
        (Operands { sums: sums.into(), a: a.into(), b: b.into(), first: first.into(), exchange }, thread_index())
    };
    match tiles {
        Tiles::Native { .. } => return Rewrite::Keep,
        Tiles::Shared => {
            let (operands, thread) = operands();
            shared_tiles(shape, thread, operands);
        }
        Tiles::Dots => {
            let (operands, thread) = operands();
            dot_tiles(shape, thread, operands);
        }
    }
    Rewrite::Replaced
}

fn new_exchange(words: u32) -> MemoryId {
    let words = __quantloom::named("exchange", shared::<u32>(words));
    let Type::Pointer(id) = type_of(Handle::from(words.bytes()).operand()) else { unreachable!("it is an array") };
    id
}

#[dsl]
struct Operands {
    sums: Array<i32>,
    a: Array<u32>,
    b: Array<u32>,
    first: u32,
    exchange: Array<u32>,
}

fn multiply_within(exchange: Array<u32>, thread: Val<u32>) {
    let [memory, thread] = [Handle::from(exchange.bytes()), thread.into()].map(Handle::operand);
    push(StatementKind::SharedTiles(SharedTiles { memory, thread }));
}

/// Stores a `word` of four signed bytes as floats.
#[dsl]
fn put_floats(to: Array<f32>, word: u32) {
    let values = local::<f32>(4);
    #[unroll]
    for i in 0..4 {
        values[i] = ((word << (24 - 8 * i)) as i32 >> 24) as f32;
    }
    to.copy(values, 4);
}

/// Takes a piece of a pair of rows, by two tiles, at a time.
#[dsl]
fn shared_tiles(shape: &TileShape, thread: u32, operands: Operands) {
    let Operands { sums, a, b, first, exchange } = operands;
    let (floats, rounds, half) = (exchange.view::<f32>(), shape.depth / 16, shape.threads / 4 * SharedTiles::SIDE);
    let rows = floats.at(SharedTiles::A_AT + 4 * thread);
    let results = floats.at(SharedTiles::sums_at(shape.threads) + thread / 4 * SharedTiles::SIDE + thread % 4 * 2);
    #[unroll]
    for turn in 0..shape.down * rounds * shape.across.div_ceil(2) {
        let (round, tile) = (turn % (shape.down * rounds), turn / (shape.down * rounds) * 2);
        put_floats(rows, a[2 * round]);
        put_floats(rows.at(half), a[2 * round + 1]);
        for word in (thread..SharedTiles::A_AT / 4).step_by(shape.threads) {
            let row = min(8 * tile + word / 4, 8 * shape.across - 1);
            put_floats(floats.at(4 * word), b[panel_place(shape.panels, row, first + round % rounds) + word % 4]);
        }
        barrier();
        multiply_within(exchange, thread);
        barrier();
        #[unroll]
        for i in 0..4 * min(shape.across - tile, 2) {
            let index = 4 * (round / rounds * shape.across + tile) + i;
            let sum = results[i / 2 % 2 * half + i / 4 * 8 + i % 2] as i32;
            sums[index] = sum + if round % rounds > 0 { sums[index] } else { 0 };
        }
    }
}

#[dsl]
fn dot_tiles(shape: &TileShape, thread: u32, operands: Operands) {
    let Operands { sums, a, b, first, exchange } = operands;
    // Up to two pieces of a pair of rows at a time.
    let pieces = min(shape.depth / 16, 2);
    let rounds = shape.depth / 16 / pieces;
    #[unroll]
    for round in 0..shape.down * rounds {
        barrier();
        exchange.at(Tiles::HANDED_WORDS * thread).copy(a.at(2 * pieces * round), 2 * pieces);
        barrier();
        let rows = local::<u32>(8 * pieces);
        #[unroll]
        for member in 0..4 {
            rows.at(2 * pieces * member).copy(exchange.at(Tiles::HANDED_WORDS * (thread / 4 * 4 + member)), 2 * pieces);
        }
        #[unroll]
        for i in 0..2 * shape.across {
            let column = local::<u32>(4 * pieces);
            #[unroll]
            for piece in 0..pieces {
                let place =
                    panel_place(shape.panels, i / 2 * 8 + thread % 4 * 2 + i % 2, first + round % rounds * 2 + piece);
                column.at(4 * piece).copy(b.at(place), 4);
            }
            #[unroll]
            for row in 0..2 {
                let index = (round / rounds * shape.across + i / 2) * 4 + 2 * row + i % 2;
                let mut sum = if round % rounds > 0 { sums[index] } else { 0 };
                #[unroll]
                for word in 0..4 * pieces {
                    sum = dot4(rows[(word % 4 * pieces + word / 4) * 2 + row], column[word], sum);
                }
                sums[index] = sum;
            }
        }
    }
}
