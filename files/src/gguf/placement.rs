//! Whether a file's tensors lie where their sizes say that they can.
//!
//! A header stores no sizes, only offsets. So the distance to the next tensor is the one sign that
//! a fork of ggml has stored a block of its own under one of ggml's type ids.

use super::tensor::{Flaw, TensorInfo};

/// Marks each of one file's `tensors` that is misaligned or runs into another, and notes any room
/// to spare after it.
pub(super) fn check(tensors: &mut [TensorInfo], alignment: u32) {
    let mut order: Vec<_> = (0..tensors.len()).filter(|&index| tensors[index].weights() > 0).collect();
    order.sort_by_key(|&index| tensors[index].offset);
    for pair in order.windows(2) {
        let [tensor, next] = tensors.get_disjoint_mut([pair[0], pair[1]]).expect("the indices differ");
        let room = next.offset - tensor.offset;
        if room == 0 {
            // Nothing says whose bytes these are.
            next.overlaps(tensor, 0);
        }
        match tensor.bytes {
            Some(bytes) if bytes <= room => {
                tensor.gap = (room - bytes) / u64::from(alignment) * u64::from(alignment);
            }
            _ => tensor.overlaps(next, room),
        }
    }
    for tensor in tensors.iter_mut().filter(|tensor| !tensor.offset.is_multiple_of(alignment.into())) {
        tensor.flaw = Some(Flaw::Misaligned { alignment });
    }
}

impl TensorInfo {
    /// A tensor of unknown size overlaps nothing that can be shown.
    fn overlaps(&mut self, next: &Self, room: u64) {
        if let Some(bytes) = self.bytes {
            self.flaw = Some(Flaw::Overlap { next: next.name.clone(), bytes, room });
        }
    }
}
