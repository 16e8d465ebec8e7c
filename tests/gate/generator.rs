//! Random programs that use the whole language, and never trap.
//!
//! A program is a chain of steps, each of which makes a word from earlier ones. Floats stay clear
//! of subnormals and sizes below 2³², where the language lets devices differ.

use std::cell::RefCell;

use quantloom::prelude::__quantloom::{Variable, branch, repeat};
use quantloom::prelude::*;
use quantloom_dsl::build::{Handle, emit, type_of};
use quantloom_dsl::ir::Binary::{self, *};
use quantloom_dsl::ir::{Kernel, Op, Operand, Ternary, Type, Unary};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

pub const PROGRAMS: u32 = 8;
pub const INPUT_BYTES: u32 = 301;
const STEPS: usize = 16;
/// The most bytes that one step stages, and that one fetches.
const STAGED: u32 = 150;
const FETCHED: u32 = 40;

const COMPARISONS: [Binary; 6] = [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual];
/// Zeros, subnormals, the largest number, infinities and NaN.
const ODD_HALVES: [u32; 8] = [0, 0x8000, 1, 0x83ff, 0x7bff, 0x7c00, 0xfc00, 0x7e01];

/// Writes each program's digest for each thread, program by program.
#[kernel]
fn random_programs(generator: &Generator, input: Bytes, mut output: Array<u32>, size: usize) {
    workgroup(generator.threads, 1);
    let board = shared::<u32>(generator.threads);
    let tile = shared::<u32>(STAGED / 4 + 12);
    generator.write_programs(Memories { input, size, board, tile }, output);
}

pub fn build(seed: u64, threads: u32) -> Kernel {
    random_programs(&Generator { threads, random: RefCell::new(SmallRng::seed_from_u64(seed)) }).unwrap()
}

#[dsl]
struct Memories {
    input: Bytes,
    size: usize,
    board: Array<u32>,
    tile: Array<u32>,
}

struct Generator {
    threads: u32,
    random: RefCell<SmallRng>,
}

fn number(value: u32) -> Operand {
    Operand::Constant(Type::U32, value.into())
}

fn operand<T>(value: Val<T>) -> Operand {
    Handle::from(value).operand()
}

fn word(operand: Operand) -> Val<u32> {
    operand.into()
}

fn unary(op: Unary, a: Operand) -> Operand {
    emit(op.result_type(type_of(a)).unwrap(), Op::Unary(op, a)).operand()
}

fn binary(op: Binary, a: Operand, b: Operand) -> Operand {
    emit(op.result_type(type_of(a), type_of(b)).unwrap(), Op::Binary(op, a, b)).operand()
}

fn ternary(op: Ternary, a: Operand, b: Operand, c: Operand) -> Operand {
    emit(type_of(c), Op::Ternary(op, a, b, c)).operand()
}

fn convert(to: Type, a: Operand) -> Operand {
    emit(to, Op::Convert(a)).operand()
}

fn reinterpret(to: Type, a: Operand) -> Operand {
    emit(to, Op::Reinterpret(a)).operand()
}

fn mix(a: Operand, b: Operand) -> Operand {
    binary(Add, binary(Multiply, a, number(0x9e37_79b1)), b)
}

impl Generator {
    fn below(&self, bound: u32) -> u32 {
        self.random.borrow_mut().random_range(0..bound)
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize]
    }

    fn write_programs(&self, memories: Memories, output: Array<u32>) {
        let threads = number(self.threads);
        let me = binary(Add, binary(Multiply, operand(group_index()), threads), operand(thread_index()));
        let everyone = binary(Multiply, operand(group_count()), threads);
        for program in 0..PROGRAMS {
            let mut words = vec![mix(me, number(self.below(u32::MAX)))];
            let hidden = unary(Unary::Opaque, Handle::from(memories.input).operand());
            words.push(self.load(&words, if program % 2 == 0 { memories.input } else { hidden.into() }, INPUT_BYTES));
            // What follows is compiled once for each role, which the widest wave does not split.
            if program == PROGRAMS - 1 {
                words.push(binary(Role, binary(Divide, operand(thread_index()), number(64)), number(2)));
            }
            for _ in 0..STEPS {
                let step =
                    if self.below(8) == 0 { self.share(&words, memories) } else { self.step(&words, memories, 2) };
                // Mixed, so that a step with a narrow result does not starve those after it.
                words.push(binary(Xor, step, mix(self.pick(&words), me)));
            }
            let place = binary(Add, binary(Multiply, everyone, number(program)), me);
            let digest = words.iter().copied().reduce(mix).unwrap();
            output.store(word(place), word(digest));
            if self.below(2) == 0 {
                let byte = binary(Add, binary(Multiply, place, number(4)), self.word_below(&words, 4));
                output.store_byte(word(byte), word(self.word(&words)));
                output.store(word(place), word(mix(operand(output.load(word(place))), digest)));
            }
        }
    }

    fn word(&self, words: &[Operand]) -> Operand {
        match self.below(8) {
            0 => number(self.pick(&[0, 1, 31, 0x80, 0x7fff_ffff, 0x8000_0000, 0x8080_8080, u32::MAX])),
            _ => self.pick(words),
        }
    }

    fn word_below(&self, words: &[Operand], bound: u32) -> Operand {
        binary(Remainder, self.word(words), number(bound))
    }

    /// Small enough that a product of two does not overflow.
    fn integer(&self, words: &[Operand]) -> Operand {
        binary(ShiftRight, convert(Type::I32, self.word(words)), number(17 + self.below(15)))
    }

    /// From 2⁻⁹ to 2⁷, of either sign.
    fn tame_float(&self, words: &[Operand]) -> Operand {
        reinterpret(Type::F32, binary(Add, binary(And, self.word(words), number(0x87ff_ffff)), number(118 << 23)))
    }

    fn float(&self, words: &[Operand], depth: u32) -> Operand {
        match self.below(if depth == 0 { 6 } else { 24 }) {
            0 => convert(Type::F32, self.integer(words)),
            1 => convert(Type::F32, self.word(words)),
            2 => unary(Unary::WidenF16, self.word(words)),
            3 => {
                let halves = Table { name: "odd_halves", words: &ODD_HALVES }.array();
                unary(Unary::WidenF16, operand(halves.load(word(self.word_below(words, 8)))))
            }
            4 | 5 => self.tame_float(words),
            6..=10 => {
                let op = self.pick(&[Unary::Negate, Unary::Absolute, Unary::Round, Unary::Floor, Unary::SquareRoot]);
                unary(op, self.float(words, depth - 1))
            }
            _ => {
                let op = self.pick(&[Add, Subtract, Multiply, Multiply, Divide, Min, Max]);
                binary(op, self.float(words, depth - 1), self.float(words, depth - 1))
            }
        }
    }

    fn condition(&self, words: &[Operand]) -> Operand {
        let comparison = self.pick(&COMPARISONS);
        match self.below(6) {
            0 => binary(comparison, self.word(words), self.word(words)),
            1 => binary(comparison, self.integer(words), self.integer(words)),
            2 | 3 => binary(comparison, self.float(words, 0), self.float(words, 0)),
            4 => unary(Unary::Not, self.condition(words)),
            _ => binary(self.pick(&[And, Or]), self.condition(words), self.condition(words)),
        }
    }

    /// One, two or four of `count` bytes.
    fn load(&self, words: &[Operand], bytes: Bytes, count: u32) -> Operand {
        let size = self.pick(&[1, 2, 4, 4]).min(1 << count.ilog2());
        let at = word(self.word_below(words, count - size + 1));
        operand(match size {
            1 => bytes.load(at),
            2 => bytes.u16(at),
            _ => bytes.u32(at),
        })
    }

    /// Takes some of `count` bytes into local memory, and reads them there.
    fn fetch(&self, words: &[Operand], bytes: Bytes, count: u32) -> Operand {
        let fetched = self.pick(&[8, 16, 32, 1 + self.below(FETCHED)]).min(count);
        let own = local::<u32>(fetched.div_ceil(4));
        own.fetch(bytes.at(word(self.word_below(words, count - fetched + 1))), fetched);
        mix(self.load(words, own.bytes(), fetched), operand(own.bytes().load(fetched - 1)))
    }

    /// The same from anywhere in the input, whose end may come first.
    fn fetch_within(&self, words: &[Operand], Memories { input, size, .. }: Memories) -> Operand {
        let fetched = self.pick(&[16, 24, 36, 1 + self.below(FETCHED)]);
        let present = self.pick(&[fetched, 1 + self.below(fetched)]);
        let start = convert(Type::Size, self.word_below(words, INPUT_BYTES - present + 1));
        let own = local::<u32>(fetched.div_ceil(4));
        own.fetch_within((input, size), (Val::<usize>::from(start), fetched));
        let touched = binary(And, operand(input.touch(Val::<usize>::from(start))), unary(Unary::Opaque, number(0)));
        mix(self.load(words, own.bytes(), present), binary(Or, operand(own.bytes().load(present - 1)), touched))
    }

    /// A step through shared memory, which the whole workgroup must take.
    fn share(&self, words: &[Operand], Memories { input, size, board, tile }: Memories) -> Operand {
        let result = if self.below(2) == 0 {
            board.store(thread_index(), word(self.word(words)));
            barrier();
            operand(board.load(word(self.word_below(words, self.threads))))
        } else {
            let length = 1 + self.below(STAGED);
            let start = self.pick(&[0, INPUT_BYTES - length, self.below(INPUT_BYTES - length)]);
            let is_inside = start >= 16 && start + length + 16 <= INPUT_BYTES && self.below(2) == 0;
            let hints =
                (&is_inside, (self.below(2) == 0).then(|| Val::from(binary(Less, self.word(words), number(1 << 31)))));
            tile.stage_hinted((input, size), (start as usize, length), (thread_index(), self.threads), hints);
            commit_copies();
            await_copies(0);
            barrier();
            self.fetch(words, tile.bytes().at(input.at(start).skew()), length)
        };
        barrier();
        result
    }

    fn step(&self, words: &[Operand], memories: Memories, depth: u32) -> Operand {
        let (a, b) = (self.word(words), self.word(words));
        match self.below(if depth == 0 { 20 } else { 24 }) {
            0 | 1 => binary(self.pick(&[Add, Subtract, Multiply, And, Or, Xor, Min, Max]), a, b),
            2 => binary(self.pick(&[Divide, Remainder]), a, binary(Or, self.word_below(words, 1 << 20), number(1))),
            3 => binary(self.pick(&[ShiftLeft, ShiftRight]), a, self.word_below(words, 32)),
            4 => {
                let shifted = binary(ShiftRight, a, self.word_below(words, 32));
                unary(self.pick(&[Unary::Not, Unary::CountOnes, Unary::LeadingZeros]), shifted)
            }
            5 => {
                let (op, negated) = (self.pick(&[Add, Subtract, Multiply, Min, Max]), self.integer(words));
                convert(Type::U32, binary(op, self.integer(words), unary(Unary::Negate, negated)))
            }
            6 => {
                let [a, b] = [a, b].map(|each| convert(Type::Size, binary(ShiftRight, each, number(16))));
                convert(Type::U32, binary(self.pick(&[Add, Subtract, Multiply, Min]), a, b))
            }
            7 => convert(Type::U32, ternary(Ternary::Dot4, a, b, self.integer(words))),
            8 => ternary(Ternary::Permute, a, b, binary(And, self.word(words), number(0x7777))),
            9 => ternary(Ternary::Funnel, a, b, self.word_below(words, 32)),
            10 => {
                // Some tables are all extremes, which a dot cannot split into halves.
                let is_extreme = self.below(4) == 0;
                let entry = |_| if is_extreme { self.pick(&[-128, -1, 0, 127]) } else { self.below(256) as i8 };
                let table = std::array::from_fn(entry);
                if self.below(2) == 0 {
                    return operand(lookup(table, word(a), Val::<bool>::from(self.condition(words))));
                }
                let (factors, sum) = ((word(b), word(self.word(words))), Val::<i32>::from(self.integer(words)));
                convert(Type::U32, operand(lookup_dot(table, word(a), factors, sum)))
            }
            11..=13 => {
                // Devices do not agree on which NaN.
                let bits = reinterpret(Type::U32, self.float(words, 2));
                let is_nan = binary(Greater, binary(And, bits, number(0x7fff_ffff)), number(0x7f80_0000));
                ternary(Ternary::Select, is_nan, number(1), bits)
            }
            14 => unary(
                Unary::NarrowF16,
                binary(self.pick(&[Multiply, Divide]), self.tame_float(words), self.tame_float(words)),
            ),
            15 => {
                convert(Type::U32, convert(Type::I32, binary(Multiply, self.tame_float(words), self.tame_float(words))))
            }
            16 => convert(Type::U32, self.condition(words)),
            17 => self.load(words, memories.input, INPUT_BYTES),
            18 if self.below(2) == 0 => self.fetch_within(words, memories),
            18 => self.fetch(words, memories.input, INPUT_BYTES),
            19 => {
                let own = local::<u32>(3);
                (0..3).for_each(|index| own.store(index, word(self.word(words))));
                own.store(word(self.word_below(words, 3)), word(a));
                operand(own.load(word(self.word_below(words, 3))))
            }
            20 | 21 => {
                let arm = || word(self.step(words, memories, depth - 1));
                operand(branch::<Val<u32>, _, _>(Val::<bool>::from(self.condition(words)), arm, arm))
            }
            _ => {
                let total = Variable::<u32>::new("total", word(a));
                let unroll = self.below(3) == 0;
                let end = if unroll { number(4) } else { self.word_below(words, 7) };
                repeat::<u32>("turn", (self.below(2), word(end), 1 + self.below(2)), unroll, |turn| {
                    let inner = [b, operand(turn), operand(total.get())];
                    total.set(word(mix(inner[2], self.step(&inner, memories, depth - 1))));
                });
                operand(total.get())
            }
        }
    }
}
