//! What the statements that write memory mean.

use quantloom_dsl::ir::{PIECE, Site, Stage, StatementKind};

use super::column::Active;
use super::execute::{Frame, Workgroup};

impl Workgroup<'_> {
    /// Runs a store, a copy or a fetch, one thread after another.
    pub fn transfer(&mut self, frame: &Frame, active: Active, site: Site, kind: &StatementKind) -> Result<(), String> {
        let (memories, threads) = (&mut self.memories, active.iter().copied());
        match kind {
            StatementKind::Store { width, pointer, index, value } => {
                let (size, (memory, pointer)) = (width.bytes(), frame.pointer(pointer));
                let (index, value) = (frame.view(index), frame.view(value));
                for thread in threads {
                    let at = pointer.get(thread).wrapping_add(index.get(thread).wrapping_mul(size.into()));
                    memories.check_alignment(memory, at, size)?;
                    memories.write(site, memory, thread, at, size, value.get(thread) as u32)?;
                }
            }
            StatementKind::Copy { to, from, bytes, deferred, .. } => {
                let ((target, to), (source, from)) = (frame.pointer(to), frame.pointer(from));
                for thread in threads {
                    let (to, from) = (to.get(thread), from.get(thread));
                    memories.check_alignment(source, from, *bytes)?;
                    memories.check_alignment(target, to, *bytes)?;
                    for offset in word_offsets(*bytes) {
                        let bits = memories.read(source, thread, from + offset, 4)?;
                        if *deferred {
                            memories.write_deferred(target, thread, to + offset, bits)?;
                        } else {
                            memories.write(site, target, thread, to + offset, 4, bits)?;
                        }
                    }
                }
            }
            StatementKind::Fetch { to, from, bytes } => {
                let ((target, to), (source, from)) = (frame.pointer(to), frame.pointer(from));
                for thread in threads {
                    let (to, from) = (to.get(thread), from.get(thread));
                    memories.check_alignment(target, to, PIECE)?;
                    for offset in word_offsets(*bytes) {
                        let present = (bytes - offset as u32).min(4);
                        let bits = memories.read(source, thread, from.wrapping_add(offset), present)?;
                        memories.write(site, target, thread, to + offset, 4, bits)?;
                    }
                }
            }
            StatementKind::FetchWithin { to, from, start, size, bytes } => {
                let ((target, to), (source, from)) = (frame.pointer(to), frame.pointer(from));
                let (start, size) = (frame.view(start), frame.view(size));
                for thread in threads {
                    let [to, from, start, size] = [to, from, start, size].map(|view| view.get(thread));
                    let Some(left @ 1..) = size.checked_sub(start) else {
                        return Err("a fetch starts past the end of its buffer".into());
                    };
                    memories.check_alignment(target, to, PIECE)?;
                    for offset in word_offsets(*bytes) {
                        let present = left.min(u64::from(*bytes)).saturating_sub(offset).min(4) as u32;
                        let bits = memories.read_part(source, thread, from.wrapping_add(start + offset), present)?;
                        memories.write(site, target, thread, to + offset, 4, bits)?;
                    }
                }
            }
            StatementKind::Prefetch { from, length } => {
                let ((memory, at), length) = (frame.pointer(from), frame.view(length));
                for thread in threads {
                    memories.check_bounds(memory, at.get(thread), length.get(thread) as u32)?;
                }
            }
            StatementKind::Stage(stage) => self.stage(frame, active, stage)?,
            _ => unreachable!("the other statements are run for all threads at once"),
        }
        Ok(())
    }

    fn stage(&mut self, frame: &Frame, active: Active, stage: &Stage) -> Result<(), String> {
        let ((target, to), (source, from)) = (frame.pointer(&stage.to), frame.pointer(&stage.from));
        let operands = [&stage.start, &stage.length, &stage.size, &stage.member, &stage.team];
        let (memories, views, piece) = (&mut self.memories, operands.map(|each| frame.view(each)), u64::from(PIECE));
        for &thread in active {
            let [start, length, size, member, team] = views.map(|view| view.get(thread));
            let (to, from) = (to.get(thread), from.get(thread));
            memories.check_alignment(target, to, PIECE)?;
            if team == 0 {
                return Err("a team has no threads".into());
            }
            let skew = from.wrapping_add(start) % piece;
            let pieces = (member * piece..skew + length).step_by((team * piece) as usize);
            for offset in pieces.flat_map(|first| word_offsets(PIECE).map(move |offset| first + offset)) {
                let at = start.wrapping_add(offset).wrapping_sub(skew);
                let mut bits = 0;
                if at < size && size - at >= 4 {
                    bits = memories.read(source, thread, from.wrapping_add(at), 4)?;
                } else if stage.is_inside {
                    return Err("a piece that was said to be inside its buffer is not".into());
                } else {
                    for i in (0..4).filter(|&i| at.wrapping_add(i) < size) {
                        bits |= memories.read(source, thread, from.wrapping_add(at.wrapping_add(i)), 1)? << (8 * i);
                    }
                }
                memories.write_deferred(target, thread, to + offset, bits)?;
            }
        }
        Ok(())
    }
}

/// The offset of each word that holds some of that many `bytes`.
fn word_offsets(bytes: u32) -> impl Iterator<Item = u64> {
    (0..bytes.div_ceil(4)).map(|word| 4 * u64::from(word))
}
