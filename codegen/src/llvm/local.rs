//! Local memory whose lanes differ. Each word is a vector, so one at a known place stays in a register.

use quantloom_dsl::ir::{Binary, PIECE, Space, Type, Width};

use super::emitter::Emitter;
use super::pointer::Pointer;
use super::recent::Mirror;
use super::value::{LANES, Value};

impl<'c> Emitter<'c, '_> {
    /// Where a word of local memory really is.
    fn interleaved(&mut self, pointer: Pointer<'c>) -> Pointer<'c> {
        let offset = self.offset(pointer);
        let row = self.with(Binary::Multiply, offset, LANES as u64);
        let known = std::array::from_fn(|lane| 4 * lane as u64);
        self.advance(Pointer { known, uniform: None, varying: None, ..pointer }, row)
    }

    pub fn read_local_word(&mut self, pointer: Pointer<'c>) -> Value<'c> {
        let place = self.interleaved(pointer);
        if !pointer.is_uniform() {
            return self.read_lanes(place, 4)[0];
        }
        Value::new(Type::U32, self.ir.load(self.ir.type_of(Type::U32, true), self.lane_address(place, 0)))
    }

    pub fn write_local_word(&mut self, pointer: Pointer<'c>, mut word: Value<'c>) {
        let place = self.interleaved(pointer);
        if !pointer.is_uniform() {
            return self.write_lanes(place, &[word], Width::Word);
        }
        if let Some(mask) = self.mask_within(pointer.scope) {
            let old = self.read_local_word(pointer);
            word = self.select(mask, word, old);
        }
        self.ir.store(self.lane_address(place, 0), self.ir.raw(word, true));
    }

    pub fn read_local_bytes(&mut self, pointer: Pointer<'c>, count: u32) -> Value<'c> {
        let offset = self.offset(pointer);
        let word = self.read_mirrored(pointer, offset, count).unwrap_or_else(|| {
            let [low, high] = [0, count - 1].map(|byte| {
                let byte = self.with(Binary::Add, offset, byte.into());
                let start = self.with(Binary::And, byte, !3);
                let word = self.advance(Pointer::new(pointer.memory, pointer.root, pointer.scope), start);
                self.read_local_word(word)
            });
            let bits = self.with(Binary::Multiply, offset, 8);
            let bits = self.convert(bits, Type::U32);
            Value::new(Type::U32, self.ir.generic("fshr", &[high, low, bits].map(|part| self.ir.raw(part, true))))
        });
        self.with(Binary::And, word, u64::from(u32::MAX) >> (32 - 8 * count))
    }

    /// A word whose low `count` bytes are those at `offset`.
    fn read_mirrored(&mut self, pointer: Pointer<'c>, offset: Value<'c>, count: u32) -> Option<Value<'c>> {
        let (at, mirror) = (u32::try_from(offset.bits()?).ok()?, self.recent.mirrors.get_mut(&pointer.memory)?);
        let (start, source) = (mirror.piece_for(at, count)?, mirror.source);
        let word = self.read_words(source.at(start), PIECE / 4)[(at - start) as usize / 4];
        Some(self.with(Binary::ShiftRight, word, ((at - start) % 4 * 8).into()))
    }

    pub fn fetch(&mut self, to: Pointer<'c>, from: Pointer<'c>, bytes: u32) {
        let is_input = *self.space(from) == Space::Input;
        let mut done = 0;
        while done < bytes {
            let (source, left) = (from.at(done), bytes - done);
            let words = match left {
                PIECE.. if is_input => self.read_words(source, PIECE / 4),
                3 => {
                    let (low, third) = (self.read_bytes(source, 2), self.read_bytes(source.at(2), 1));
                    let high = self.with(Binary::ShiftLeft, third, 16);
                    vec![self.binary(Binary::Or, low, high)]
                }
                _ => vec![self.read_bytes(source, left.min(4))],
            };
            self.write_words(to.at(done), &words);
            done += 4 * words.len() as u32;
        }
        if is_input && self.offset(to).bits() == Some(0) {
            self.recent.mirrors.insert(to.memory, Mirror { source: from, bytes, pieces: Vec::new() });
        }
    }
}
