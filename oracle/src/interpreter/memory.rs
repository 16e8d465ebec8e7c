//! Memory, with the bookkeeping that turns undefined behaviour into a trap.

use std::collections::VecDeque;
use std::fmt::Display;
use std::ops::Range;

use quantloom_dsl::ir::{Kernel, MemoryId, Site, Space};

use super::claims::{Claim, Claims, RACE};

/// What a covering load sees outside its buffer. It is not zero, so that relying on it shows.
const BEYOND: u8 = 0xa5;

type Access<T = ()> = Result<T, String>;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unwritten,
    Written,
    WrittenByThisLaunch,
    /// A workgroup has read it through an output.
    ReadByThisLaunch,
    /// One has both read and written it.
    UpdatedByThisLaunch,
}

/// An allocation. Its first byte counts as aligned.
pub struct Store {
    bytes: Vec<u8>,
    states: Vec<State>,
    /// What the latest launch wrote lies within this.
    fresh: Range<usize>,
}

impl Store {
    /// That many bytes, none of them written yet. None if there is no memory for them.
    pub fn new(size: usize) -> Option<Self> {
        let (mut bytes, mut states) = (Vec::new(), Vec::new());
        bytes.try_reserve_exact(size).and_then(|()| states.try_reserve_exact(size)).ok()?;
        bytes.resize(size, BEYOND);
        states.resize(size, State::Unwritten);
        Some(Self { bytes, states, fresh: 0..0 })
    }

    /// One that holds `bytes`.
    pub fn holding(bytes: &[u8]) -> Self {
        Self { bytes: bytes.to_vec(), states: vec![State::Written; bytes.len()], fresh: 0..0 }
    }

    /// All that it holds.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Copies `bytes` from the host.
    pub fn write(&mut self, at: usize, bytes: &[u8]) {
        self.bytes[at..][..bytes.len()].copy_from_slice(bytes);
        self.states[at..][..bytes.len()].fill(State::Written);
    }

    pub(super) fn begin_launch(&mut self) {
        for state in &mut self.states[std::mem::take(&mut self.fresh)] {
            if *state != State::Unwritten {
                *state = State::Written;
            }
        }
    }

    /// Applies what a workgroup has done to a byte of an output that the kernel reads.
    pub(super) fn settle(&mut self, at: usize, claim: Claim) -> Access {
        self.states[at] = match (self.states[at], claim.is_read, claim.written) {
            (State::Written | State::ReadByThisLaunch, _, None) => State::ReadByThisLaunch,
            (State::Written | State::Unwritten, true, _) => State::UpdatedByThisLaunch,
            (State::Written | State::Unwritten, false, _) => State::WrittenByThisLaunch,
            (State::WrittenByThisLaunch, false, Some(byte)) if byte == self.bytes[at] => State::WrittenByThisLaunch,
            _ => return Err(RACE.into()),
        };
        self.bytes[at] = claim.written.unwrap_or(self.bytes[at]);
        self.refresh(at..at + 1);
        Ok(())
    }

    fn refresh(&mut self, range: Range<usize>) {
        let Range { start, end } = if self.fresh.is_empty() { range.clone() } else { self.fresh.clone() };
        self.fresh = start.min(range.start)..end.max(range.end);
    }

    pub(super) fn apply(&mut self, write: &Write) -> Access {
        let range = write.at..write.at + usize::from(write.size);
        for (at, byte) in range.clone().zip(write.bits.to_le_bytes()) {
            if self.states[at] == State::WrittenByThisLaunch && self.bytes[at] != byte {
                return Err(format!("race: one launch writes two values to byte {at} of an output"));
            }
            (self.bytes[at], self.states[at]) = (byte, State::WrittenByThisLaunch);
        }
        self.refresh(range);
        Ok(())
    }
}

/// A buffer that a launch was given. Its pointers are positions in the store.
pub struct Input<'a> {
    pub store: &'a Store,
    pub range: Range<usize>,
    /// Whether it is an output that the kernel also reads.
    pub is_updated: bool,
}

/// A write to an output, held until the workgroup ends.
pub struct Write {
    pub site: Site,
    at: usize,
    bits: u32,
    pub memory: u16,
    size: u8,
}

/// Stands for a word's readers when there were several.
const SEVERAL: u32 = u32::MAX;

/// The thread behind an access, and the number of barriers before it.
#[derive(Clone, Copy, Default)]
struct Touch {
    thread: u32,
    phase: u32,
}

#[derive(Clone, Copy, Default)]
struct SharedWord {
    bits: Option<u32>,
    write: Touch,
    read: Touch,
}

enum Contents<'a> {
    Buffer(&'a Input<'a>),
    Table(&'a [u32]),
    Shared(Vec<SharedWord>),
    /// Each word in every thread, then the next word.
    Local(Vec<Option<u32>>),
}

/// A word on its way to shared memory.
struct InFlight {
    memory: MemoryId,
    word: usize,
    bits: u32,
    thread: u32,
}

/// All that one workgroup can reach.
pub struct Memories<'a> {
    kernel: &'a Kernel,
    contents: Vec<Contents<'a>>,
    phase: u32,
    /// Batches of deferred copies, oldest first. The last is still open.
    batches: VecDeque<Vec<InFlight>>,
    pub writes: Vec<Write>,
    pub claims: Claims,
    /// The statement that is running.
    pub site: Site,
}

impl<'a> Memories<'a> {
    pub fn new(kernel: &'a Kernel, inputs: &'a [Option<Input<'a>>]) -> Self {
        let contents = kernel.memories.iter().zip(inputs).map(|(memory, input)| match (&memory.space, input) {
            (_, Some(input)) => Contents::Buffer(input),
            (Space::Table(words), _) => Contents::Table(words),
            (Space::Shared(words), _) => Contents::Shared(vec![SharedWord::default(); *words as usize]),
            (Space::Local(words), _) => Contents::Local(vec![None; *words as usize * kernel.threads as usize]),
            (Space::Input | Space::Output, None) => unreachable!("every buffer is a parameter"),
        });
        Self {
            kernel,
            contents: contents.collect(),
            phase: 0,
            batches: VecDeque::new(),
            writes: Vec::new(),
            claims: Claims::default(),
            site: std::panic::Location::caller(),
        }
    }

    pub fn begin_workgroup(&mut self) {
        for contents in &mut self.contents {
            if let Contents::Shared(words) = contents {
                words.fill(SharedWord::default());
            }
        }
        (self.phase, self.batches) = (1, VecDeque::from([Vec::new()]));
    }

    /// A declaration of local memory leaves it unwritten.
    pub fn declare(&mut self, memory: MemoryId) {
        if let Contents::Local(words) = &mut self.contents[memory.0] {
            words.fill(None);
        }
    }

    pub fn barrier(&mut self) {
        self.phase += 1;
    }

    pub fn commit(&mut self) {
        self.batches.push_back(Vec::new());
    }

    /// Lands the copies of `threads`, which are in order, but for those of the newest batches.
    pub fn land(&mut self, threads: &[u32], newest_left: u32) {
        let due = self.batches.len().saturating_sub(1 + newest_left as usize);
        let all = threads.len() == self.kernel.threads as usize;
        for batch in self.batches.iter_mut().take(due) {
            for copy in batch.extract_if(.., |copy| all || threads.binary_search(&copy.thread).is_ok()) {
                if let Contents::Shared(words) = &mut self.contents[copy.memory.0] {
                    let word = &mut words[copy.word];
                    (word.bits, word.write) = (Some(copy.bits), Touch { thread: copy.thread, phase: self.phase });
                }
            }
        }
        self.batches.drain(..self.batches.iter().take(due).take_while(|batch| batch.is_empty()).count());
    }

    #[cold]
    fn fault(&self, memory: MemoryId, at: u64, what: impl Display) -> String {
        let start = if let Contents::Buffer(input) = self.contents[memory.0] { input.range.start as u64 } else { 0 };
        format!("{what}, at byte {} of `{}`", at.wrapping_sub(start).cast_signed(), self.kernel.memories[memory.0].name)
    }

    /// `size` is a power of two.
    #[inline(always)]
    pub fn check_alignment(&self, memory: MemoryId, at: u64, size: u32) -> Access {
        if at & u64::from(size - 1) == 0 {
            Ok(())
        } else {
            Err(self.fault(memory, at, format_args!("misaligned {size}-byte access")))
        }
    }

    pub fn check_bounds(&self, memory: MemoryId, at: u64, size: u32) -> Access {
        match self.contents[memory.0] {
            Contents::Buffer(input) if Self::buffer_range(input, at, size).is_some() => Ok(()),
            _ => Err(self.fault(memory, at, "prefetch out of bounds")),
        }
    }

    fn buffer_range(input: &Input, at: u64, size: u32) -> Option<Range<usize>> {
        let start = usize::try_from(at).ok()?;
        let end = start.checked_add(size as usize)?;
        (input.range.start <= start && end <= input.range.end).then_some(start..end)
    }

    /// Reads one to four bytes at any alignment.
    #[inline(always)]
    pub fn read(&mut self, memory: MemoryId, thread: u32, at: u64, size: u32) -> Access<u32> {
        if let Contents::Buffer(input) = self.contents[memory.0] {
            return self.read_buffer(input, memory, thread, at, size);
        }
        let (word, skew) = ((at / 4) as usize, (at % 4) as u32);
        let mut pair = u64::from(self.word(memory, thread, word).map_err(|what| self.fault(memory, at, what))?);
        if skew + size > 4 {
            pair |= u64::from(self.word(memory, thread, word + 1).map_err(|what| self.fault(memory, at, what))?) << 32;
        }
        Ok((pair >> (8 * skew)) as u32 & u32::MAX >> (32 - 8 * size))
    }

    fn read_buffer(&mut self, input: &Input, memory: MemoryId, thread: u32, at: u64, size: u32) -> Access<u32> {
        let range = Self::buffer_range(input, at, size).ok_or_else(|| self.fault(memory, at, "read out of bounds"))?;
        let mut word = 0;
        for place in range.rev() {
            let byte = match input.store.states[place] {
                _ if input.is_updated => self.read_output(input, memory, Some(thread), place)?,
                State::Unwritten => return Err(self.fault(memory, at, "read of unwritten memory")),
                _ => input.store.bytes[place],
            };
            word = word << 8 | u32::from(byte);
        }
        Ok(word)
    }

    /// Reads a byte of an output, and claims it for a `thread`.
    fn read_output(&mut self, output: &Input, memory: MemoryId, thread: Option<u32>, at: usize) -> Access<u8> {
        let claimed = thread.map_or(Ok(()), |thread| self.claims.touch(self.site, (memory, at), thread, None));
        let before = (output.store.states[at] != State::Unwritten).then(|| output.store.bytes[at]);
        let byte = claimed.and(self.claims.written(memory, at).or(before).ok_or("read of unwritten memory"));
        byte.map_err(|what| self.fault(memory, at as u64, what))
    }

    /// Reads up to four bytes, and fills the rest of the word with what no kernel may rely on.
    pub fn read_part(&mut self, memory: MemoryId, thread: u32, at: u64, size: u32) -> Access<u32> {
        let rest = u32::from_le_bytes([BEYOND; 4]).unbounded_shl(8 * size);
        Ok(rest | if size > 0 { self.read(memory, thread, at, size)? } else { 0 })
    }

    /// Reads the aligned word around byte `at`.
    pub fn read_covering(&mut self, memory: MemoryId, thread: u32, at: u64) -> Access<u32> {
        self.read(memory, thread, at, 1)?;
        let byte = |i| {
            let at = at / 4 * 4 + i as u64;
            let byte = match self.contents[memory.0] {
                // The byte's neighbours may be other threads'.
                Contents::Buffer(output) if output.is_updated && output.range.contains(&(at as usize)) => {
                    self.read_output(output, memory, None, at as usize)
                }
                _ => self.read(memory, thread, at, 1).map(|byte| byte as u8),
            };
            byte.unwrap_or(BEYOND)
        };
        Ok(u32::from_le_bytes(std::array::from_fn(byte)))
    }

    #[inline(always)]
    fn word(&mut self, memory: MemoryId, thread: u32, word: usize) -> Result<u32, &'static str> {
        const OUTSIDE: &str = "read out of bounds";
        let bits = match &mut self.contents[memory.0] {
            Contents::Local(words) => {
                let cell = word.saturating_mul(self.kernel.threads as usize).saturating_add(thread as usize);
                *words.get(cell).ok_or(OUTSIDE)?
            }
            Contents::Shared(words) => {
                let word = words.get_mut(word).ok_or(OUTSIDE)?;
                if word.write.phase == self.phase && word.write.thread != thread {
                    return Err("race: read of another thread's write with no barrier between");
                }
                let alone = word.read.phase != self.phase || word.read.thread == thread;
                word.read = Touch { thread: if alone { thread } else { SEVERAL }, phase: self.phase };
                word.bits
            }
            Contents::Table(words) => Some(*words.get(word).ok_or(OUTSIDE)?),
            Contents::Buffer(_) => unreachable!("buffers are read as bytes"),
        };
        bits.ok_or("read of unwritten memory")
    }

    /// Writes one, two or four aligned bytes.
    #[inline(always)]
    pub fn write(&mut self, site: Site, memory: MemoryId, thread: u32, at: u64, size: u32, bits: u32) -> Access {
        let Contents::Buffer(input) = self.contents[memory.0] else {
            return self.set_word(memory, thread, at, Some(bits));
        };
        let range = Self::buffer_range(input, at, size).ok_or_else(|| self.fault(memory, at, "write out of bounds"))?;
        if input.is_updated {
            let mut bytes = range.zip(bits.to_le_bytes());
            let claimed = bytes.try_for_each(|(at, byte)| self.claims.touch(site, (memory, at), thread, Some(byte)));
            return claimed.map_err(|what| self.fault(memory, at, what));
        }
        self.writes.push(Write { site, at: range.start, bits, memory: memory.0 as u16, size: size as u8 });
        Ok(())
    }

    /// Sends a word to shared memory, where it is unwritten until it lands.
    pub fn write_deferred(&mut self, memory: MemoryId, thread: u32, at: u64, bits: u32) -> Access {
        self.set_word(memory, thread, at, None)?;
        let open = self.batches.back_mut().expect("a batch is always open");
        open.push(InFlight { memory, word: (at / 4) as usize, bits, thread });
        Ok(())
    }

    #[inline(always)]
    fn set_word(&mut self, memory: MemoryId, thread: u32, at: u64, bits: Option<u32>) -> Access {
        let (word, phase) = ((at / 4) as usize, self.phase);
        let outcome = match &mut self.contents[memory.0] {
            Contents::Local(words) => {
                let cell = word.saturating_mul(self.kernel.threads as usize).saturating_add(thread as usize);
                words.get_mut(cell).map(|cell| *cell = bits).ok_or("write out of bounds")
            }
            Contents::Shared(words) => words.get_mut(word).ok_or("write out of bounds").and_then(|word| {
                if [word.write, word.read].iter().any(|touch| touch.phase == phase && touch.thread != thread) {
                    return Err("race: write over another thread's access with no barrier between");
                }
                (word.bits, word.write) = (bits, Touch { thread, phase });
                Ok(())
            }),
            Contents::Buffer(_) | Contents::Table(_) => unreachable!("it was verified"),
        };
        outcome.map_err(|what| self.fault(memory, at, what))
    }
}
