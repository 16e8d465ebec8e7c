//! Reads and writes at an address for each lane. What a lane has side by side in memory lies in
//! different vectors, so both are transpositions.

use inkwell::values::{BasicValue, InstructionOpcode as Opcode};
use quantloom_dsl::ir::{Type, Width};

use super::emitter::Emitter;
use super::instructions::{Raw, length, shaped};
use super::pointer::Pointer;
use super::range::Range;
use super::value::{LANES, Value};

/// The most bytes that are read whole and then shared out among the lanes.
const WINDOW: u64 = 32;

impl<'c> Emitter<'c, '_> {
    pub fn lane_address(&self, pointer: Pointer<'c>, lane: usize) -> Raw<'c> {
        let ir = &self.ir;
        let varying = pointer.varying.map(|offsets| ir.lane(ir.raw(offsets, true), lane));
        let uniform = pointer.uniform.map(|offset| ir.raw(offset, false));
        let known = Some(pointer.known[lane]).filter(|&offset| offset != 0).map(|offset| ir.number(64, offset));
        [varying, uniform, known].into_iter().flatten().fold(pointer.root, |address, by| ir.advance(address, by))
    }

    /// Reads 1, 2, 4, 8 or 16 bytes for each lane, as words.
    pub fn read_lanes(&mut self, pointer: Pointer<'c>, bytes: u32) -> Vec<Value<'c>> {
        let element = self.ir.integer(8 * bytes.min(4));
        let words = if pointer.is_uniform() {
            let load = |at| self.ir.load(element, self.lane_address(pointer.at(at), 0));
            (0..bytes).step_by(4).map(load).collect()
        } else if let Some(word) = self.read_window(pointer, bytes) {
            vec![word]
        } else {
            let (pointer, piece) = (self.within_mask(pointer), shaped(element, (bytes > 4).then_some(bytes / 4)));
            self.transpose(std::array::from_fn(|lane| self.ir.load(piece, self.lane_address(pointer, lane))))
        };
        let range = Range::of_bits(u32::MAX >> (32 - 8 * bytes.min(4)));
        let widen = |word| if bytes < 4 { self.ir.convert(Opcode::ZExt, word, self.ir.integer(32)) } else { word };
        words.into_iter().map(|word| Value::new(Type::U32, widen(word)).within(range)).collect()
    }

    /// One or two words for each lane, from word `index` of a table.
    ///
    /// The indices go through memory, because a load is cheaper than taking one out of a vector, and
    /// AVX2's own gather is slower than either on many CPUs.
    pub fn read_scattered(&self, table: Raw<'c>, index: Value<'c>, count: u32) -> Vec<Value<'c>> {
        let (ir, words) = (&self.ir, self.ir.type_of(Type::U32, true));
        let indices = ir.allocate(words);
        ir.pin(Some(ir.store(indices, ir.raw(index, true))));
        // As a float, a row goes from memory to its place in a vector in one instruction.
        let row_type = if count == 1 { ir.context.f32_type() } else { ir.context.f64_type() };
        let row = |lane: u64| {
            let index = ir.load(ir.integer(32), ir.advance(indices, ir.number(64, 4 * lane)));
            ir.pin(index.as_instruction_value());
            let offset = ir.binary(Opcode::Mul, ir.convert(Opcode::ZExt, index, ir.integer(64)), ir.number(64, 4));
            ir.load(row_type.into(), ir.advance(table, offset))
        };
        let rows = |lanes: &[u64]| ir.view(ir.vector(&lanes.iter().copied().map(row).collect::<Vec<_>>()), words);
        let columns = match count {
            1 => vec![rows(&[0, 1, 2, 3, 4, 5, 6, 7])],
            _ => self.split_pairs(rows(&[0, 1, 4, 5]), rows(&[2, 3, 6, 7])),
        };
        columns.into_iter().map(|word| Value::new(Type::U32, word)).collect()
    }

    /// One load for lanes that read at known places close together.
    fn read_window(&self, pointer: Pointer<'c>, bytes: u32) -> Option<Raw<'c>> {
        let (first, last) = (pointer.known.into_iter().min()?, pointer.known.into_iter().max()?);
        if pointer.varying.is_some() || self.mask.is_some() || bytes > 4 || last - first > WINDOW - u64::from(bytes) {
            return None;
        }
        let start = self.lane_address(Pointer { known: [first; LANES], ..pointer }, 0);
        let window = self.ir.load(self.ir.integers(8, (last - first) as u32 + bytes), start);
        let picks = pointer.known.into_iter().flat_map(|offset| ((offset - first) as u32..).take(bytes as usize));
        Some(self.ir.view(self.ir.shuffle(window, window, picks), self.ir.integers(8 * bytes, LANES as u32)))
    }

    /// Points the lanes that do not run at what one that does is reading.
    fn within_mask(&mut self, pointer: Pointer<'c>) -> Pointer<'c> {
        let Some(mask) = self.mask else { return pointer };
        let offsets = self.offset(Pointer { uniform: None, ..pointer });
        let first = self.ir.generic("cttz", &[self.mask_bits(mask), self.ir.number(1, 1)]);
        let safe = Value::new(Type::Size, self.ir.extract(self.ir.raw(offsets, true), first));
        Pointer { known: [0; LANES], varying: Some(self.select(mask, offsets, safe)), ..pointer }
    }

    /// The same shuffle in each half of two vectors. One that crosses the halves is slower.
    fn in_halves(&self, a: Raw<'c>, b: Raw<'c>, picks: [u32; 4]) -> Raw<'c> {
        self.ir.shuffle(a, b, picks.into_iter().chain(picks.map(|pick| pick + 4)))
    }

    /// The first words and the second, from the pairs of lanes 0, 1, 4 and 5 and of the others.
    fn split_pairs(&self, a: Raw<'c>, b: Raw<'c>) -> Vec<Raw<'c>> {
        vec![self.in_halves(a, b, [0, 2, 8, 10]), self.in_halves(a, b, [1, 3, 9, 11])]
    }

    /// From a piece for each lane to a vector for each of its words.
    fn transpose(&self, pieces: [Raw<'c>; LANES]) -> Vec<Raw<'c>> {
        let ir = &self.ir;
        match length(pieces[0]) {
            None => vec![ir.vector(&pieces)],
            Some(2) => {
                let pairs = |at: usize| ir.concatenate(pieces[at], pieces[at + 1]);
                let [a, b] = [0, 2].map(|at| ir.concatenate(pairs(at), pairs(at + 4)));
                self.split_pairs(a, b)
            }
            Some(_) => {
                let [a, b, c, d] = [0, 1, 2, 3].map(|at| ir.concatenate(pieces[at], pieces[at + 4]));
                let mix = |picks| (self.in_halves(a, b, picks), self.in_halves(c, d, picks));
                let split = |(a, b)| [[0, 1, 8, 9], [2, 3, 10, 11]].map(|picks| self.in_halves(a, b, picks));
                [[0, 8, 1, 9], [2, 10, 3, 11]].map(mix).into_iter().flat_map(split).collect()
            }
        }
    }

    /// Whether the lanes' `bytes` from `pointer` are one range.
    pub fn is_one_range(&self, pointer: Pointer, bytes: u32) -> bool {
        let abutting = std::array::from_fn(|lane| pointer.known[0].wrapping_add(lane as u64 * u64::from(bytes)));
        self.mask.is_none() && pointer.varying.is_none() && pointer.known == abutting
    }

    /// Copies a range to an output past the cache, which would first read what it is to overwrite.
    pub fn stream(&mut self, to: Pointer<'c>, from: Pointer<'c>) {
        for lane in 0..LANES {
            let piece = self.ir.load(self.ir.integers(32, 4), self.lane_address(from, lane));
            self.ir.stream(self.lane_address(to, lane), piece);
        }
        self.has_streamed = true;
    }

    /// Writes one, two or four elements for each lane.
    pub fn write_lanes(&mut self, pointer: Pointer<'c>, words: &[Value<'c>], width: Width) {
        let (ir, count) = (&self.ir, words.len() as u32);
        let size = width.bytes();
        let varying = !pointer.is_uniform() || words.iter().any(|word| !word.is_uniform());
        let narrow = |word| if size < 4 { ir.convert(Opcode::Trunc, word, ir.integer(8 * size)) } else { word };
        let mut vectors: Vec<_> = words.iter().map(|&word| narrow(ir.raw(word, varying))).collect();
        if !varying {
            return (0..)
                .zip(vectors)
                .for_each(|(at, word)| _ = ir.store(self.lane_address(pointer.at(4 * at), 0), word));
        }
        while vectors.len() > 1 {
            vectors = vectors.chunks(2).map(|pair| ir.concatenate(pair[0], pair[1])).collect();
        }
        let of_lane = |lane: u32| (0..count).map(move |word| word * LANES as u32 + lane);
        if self.is_one_range(pointer, size * count) {
            let line = ir.shuffle(vectors[0], vectors[0], (0..LANES as u32).flat_map(of_lane));
            ir.store(self.lane_address(pointer, 0), line);
            return;
        }
        // The lanes that do not run write where nobody reads.
        let waste = *self.waste.get_or_insert_with(|| ir.allocate(ir.integers(32, 4)));
        let mask = self.mask.map(|mask| ir.raw(mask, true));
        for lane in 0..LANES {
            let address = self.lane_address(pointer, lane);
            let address = mask.map_or(address, |mask| ir.select(ir.lane(mask, lane), address, waste));
            ir.store(address, ir.shuffle(vectors[0], vectors[0], of_lane(lane as u32)));
        }
    }
}
