//! Boolean functions of four words, bit by bit, in few gates. A gate is any function of three signals, which is one
//! instruction on NVIDIA's GPUs.

use crate::prelude::*;

/// A function of the four inputs. Bit `i` is its value where the inputs are the bits of `i`.
pub type Truth = u16;

/// The signals that have been computed so far, which later ones reuse.
pub struct Circuit(Vec<(Truth, Val<u32>)>);

impl Circuit {
    pub fn new(inputs: [Val<u32>; 4]) -> Self {
        Self([0xaaaa, 0xcccc, 0xf0f0, 0xff00].into_iter().zip(inputs).collect())
    }

    /// The `wanted` function, in one gate if there is one, or else two or three.
    pub fn compute(&mut self, wanted: Truth) -> Val<u32> {
        loop {
            if let Some(value) = self.add_gate(wanted, Truth::MAX) {
                return value;
            }
            // A gate can finish the work of a signal that is right wherever two others leave the result open.
            let truths: Vec<Truth> = self.0.iter().map(|signal| signal.0).collect();
            let mut pairs = (0..truths.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
            let open = |pair: [usize; 2]| {
                cells(pair.map(|i| truths[i])).filter(|cell| cell & wanted != 0 && cell & !wanted != 0).sum()
            };
            if !pairs.any(|pair| self.add_gate(wanted, open(pair)).is_some()) {
                // Each half of the table has only three inputs.
                self.add_gate(wanted, 0x00ff);
                self.add_gate(wanted, 0xff00);
            }
        }
    }

    /// Adds a gate that agrees with `wanted` where it `matters`, if any three signals decide that.
    fn add_gate(&mut self, wanted: Truth, matters: Truth) -> Option<Val<u32>> {
        let (set, clear) = (wanted & matters, !wanted & matters);
        let signals = (0..self.0.len())
            .flat_map(|third| (0..third).flat_map(move |second| (0..second).map(move |first| [first, second, third])))
            .map(|triple| triple.map(|i| self.0[i]))
            .find(|signals| cells(signals.map(|signal| signal.0)).all(|cell| cell & set == 0 || cell & clear == 0))?;
        let cells: Vec<Truth> = cells(signals.map(|signal| signal.0)).collect();
        let table: Vec<bool> = cells.iter().map(|cell| cell & set != 0).collect();
        let value = choose(&table, &signals.map(|signal| signal.1));
        self.0.push((cells.iter().filter(|&cell| cell & set != 0).sum(), value));
        Some(value)
    }
}

/// For each combination of the `signals`' values, the inputs that give it.
fn cells<const N: usize>(signals: [Truth; N]) -> impl Iterator<Item = Truth> {
    (0..1 << N).map(move |values: usize| {
        (0..N).fold(Truth::MAX, |cell, i| cell & if values >> i & 1 == 1 { signals[i] } else { !signals[i] })
    })
}

/// In each position, the entry of `table` whose index has its bits in `words`, the lowest first.
fn choose(table: &[bool], words: &[Val<u32>]) -> Val<u32> {
    match (table.split_at(table.len() / 2), words) {
        (_, []) => if table[0] { u32::MAX } else { 0 }.lift(),
        ((clear, set), [lower @ .., _]) if clear == set => choose(clear, lower),
        ((clear, set), [lower @ .., top]) => blend(*top, choose(clear, lower), choose(set, lower)),
    }
}

/// The bits of `set` where `mask` has them, and otherwise those of `clear`.
#[dsl(inline)]
pub fn blend(mask: u32, clear: u32, set: u32) -> u32 {
    clear ^ ((clear ^ set) & mask)
}
