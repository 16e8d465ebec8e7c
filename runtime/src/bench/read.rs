//! The read limit: a kernel that looks at every byte of a tensor, and does next to nothing else.

use quantloom_dsl::Machine;
use quantloom_dsl::prelude::*;

use crate::{Buffer, Device, Launch, Loaded, Result};

/// The 16-byte pieces that a thread has in flight.
const IN_FLIGHT: u32 = 4;
const THREADS: u32 = 256;
const RESIDENT: u32 = 4;

/// Sets `found` if any word of the `pieces` is `wanted`, so that no compiler can drop a load.
#[kernel]
fn search(machine: &Machine, words: Array<u32>, mut found: Array<u32>, pieces: usize, wanted: u32) {
    let threads = min(machine.threads, THREADS);
    workgroup(threads, RESIDENT);
    release_next_launch();
    let stride = (group_count() * threads) as usize;
    let mut is_found = false;
    for first in ((group_index() * threads + thread_index()) as usize..pieces).step_by(IN_FLIGHT as usize * stride) {
        let held = local::<u32>(4 * IN_FLIGHT);
        #[unroll]
        for i in 0..IN_FLIGHT {
            held.at(4 * i).copy(words.at(4 * min(first + i as usize * stride, pieces - 1)), 4);
        }
        #[unroll]
        for i in 0..4 * IN_FLIGHT {
            is_found |= held[i] == wanted;
        }
    }
    await_previous_launch();
    if is_found {
        found[0] = 1;
    }
}

/// The kernel on one device, and where it reports.
pub(super) struct Reader {
    kernel: Loaded,
    groups: u32,
    found: Buffer,
}

impl Reader {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let kernel = search(&device.info().machine).expect("it keeps to the machine's limits");
        let groups = (device.info().processors * RESIDENT).min(device.info().max_groups);
        Ok(Self { kernel: device.load(&kernel)?, groups, found: device.buffer(&[0; 4])? })
    }

    /// Reads the whole pieces of `bytes`, which is aligned.
    pub(super) fn plan(&self, bytes: &Buffer, wanted: u32) -> Result<Launch> {
        let arguments = [bytes.into(), (&self.found).into(), (bytes.len() / 16).into(), wanted.into()];
        Ok(self.kernel.launch(self.groups, arguments)?.overlapping())
    }
}

#[test]
fn a_word_is_found_wherever_it_lies() {
    let device = Device::open(crate::DeviceKind::Cpu).unwrap();
    let round = device.info().processors * RESIDENT * THREADS * IN_FLIGHT * 4;
    let count = round + round / 3 / 4 * 4;
    let words = device.buffer(&(0..count).flat_map(u32::to_le_bytes).collect::<Vec<_>>()).unwrap();
    for wanted in (0..count).step_by(count as usize / 11).chain([count - 1, count]) {
        let reader = Reader::new(&device).unwrap();
        device.run(&[reader.plan(&words, wanted).unwrap()]).unwrap();
        assert_eq!(reader.found.read().unwrap()[0], u8::from(wanted < count), "word {wanted} of {count}");
    }
}
