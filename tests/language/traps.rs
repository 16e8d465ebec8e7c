//! What a device leaves undefined, the interpreter reports, before the passes and after them.

use quantloom::Target;
use quantloom::prelude::*;
use quantloom::runtime::{Device, DeviceKind, Element, Error, Options};

use crate::assert_points_at;

/// Each thread passes a word to its neighbour. The right arguments are 0, 0, 4 and 1.
#[kernel]
fn rotate(input: Array<u32>, mut output: Array<u32>, overrun: u32, skew: u32, writers: u32, synchronise: u32) {
    workgroup(4, 1);
    let thread = thread_index();
    let words = shared::<u32>(4);
    let pair = local::<u32>(2);
    pair.copy(input.at(skew), 2); // misaligned 8-byte access
    let mine = input[thread + overrun]; // out of bounds
    if thread < writers {
        words[thread] = mine + pair[0];
    }
    if synchronise != 0 {
        barrier();
    }
    output[thread] = words[(thread + 1) % 4]; // reads its neighbour
}

fn interpreters() -> Vec<Device> {
    let lowered = Target::ALL.iter().copied().filter(|target| target.machine().threads >= 4);
    let lowered = lowered.map(|target| Device::interpret(target, Options::default()));
    lowered.chain([Device::open(DeviceKind::Cpu).unwrap()]).collect()
}

fn run(device: &Device, numbers: [u32; 4]) -> Result<Vec<u8>, Error> {
    let input = device.buffer(&[10u32, 1, 2, 3].map(u32::to_le_bytes).concat())?;
    let output = device.allocate(4 * Element::F32.bytes())?;
    let arguments = [input.into(), (&output).into()].into_iter().chain(numbers.map(Into::into));
    device.run(&[device.load(&rotate().unwrap())?.launch(1, arguments.collect::<Vec<_>>())?])?;
    output.read()
}

#[track_caller]
fn assert_traps(numbers: [u32; 4], cause: &str, marker: &str) {
    for device in interpreters() {
        let outcome = run(&device, numbers);
        let Err(Error::Trap(trap)) = outcome else { panic!("{} gave {outcome:?}", device.info()) };
        assert!(trap.cause.contains(cause), "{}: {trap}", device.info());
        assert_points_at(trap.site, (file!(), include_str!("traps.rs")), marker);
    }
}

#[test]
fn the_right_arguments_do_not_trap() {
    for device in interpreters() {
        assert_eq!(run(&device, [0, 0, 4, 1]).unwrap(), [11u32, 12, 13, 20].map(u32::to_le_bytes).concat());
    }
}

#[test]
fn an_access_out_of_bounds_traps() {
    assert_traps([1, 0, 4, 1], "out of bounds", "out of bounds");
}

#[test]
fn a_misaligned_wide_load_traps() {
    assert_traps([0, 1, 4, 1], "misaligned 8-byte access", "misaligned 8-byte access");
}

#[test]
fn a_read_of_unwritten_memory_traps() {
    assert_traps([0, 0, 3, 1], "unwritten", "reads its neighbour");
}

#[test]
fn a_race_across_a_missing_barrier_traps() {
    assert_traps([0, 0, 4, 0], "race", "reads its neighbour");
}

/// Each of two threads asks for a piece, and the first `waiting` of them wait for theirs.
#[kernel]
fn await_in_part(input: Array<u32>, mut output: Array<u32>, waiting: u32, read: u32) {
    workgroup(2, 1);
    let (thread, words) = (thread_index(), shared::<u32>(8));
    words.at(4 * thread).copy_deferred(input.at(4 * thread));
    commit_copies();
    if thread < waiting {
        await_copies(0);
    }
    barrier();
    output[thread] = words[read]; // reads a copy
}

#[test]
fn a_thread_lands_only_its_own_copies() {
    for device in [Device::open(DeviceKind::Cpu).unwrap(), Device::interpret(Target::Cuda, Options::default())] {
        let input = device.buffer(&[0u32, 1, 2, 3, 4, 5, 6, 7].map(u32::to_le_bytes).concat()).unwrap();
        let (kernel, output) = (device.load(&await_in_part().unwrap()).unwrap(), device.allocate(8).unwrap());
        let run = |waiting: u32, read: u32| {
            device.run(&[kernel.launch(1, [(&input).into(), (&output).into(), waiting.into(), read.into()])?])?;
            output.read()
        };
        assert_eq!(run(1, 3).unwrap(), [3u32; 2].map(u32::to_le_bytes).concat());
        assert_eq!(run(2, 4).unwrap(), [4u32; 2].map(u32::to_le_bytes).concat());
        let Err(Error::Trap(trap)) = run(1, 4) else { panic!("{} read a copy in flight", device.info()) };
        assert_points_at(trap.site, (file!(), include_str!("traps.rs")), "reads a copy");
    }
}

/// Vulkan's passes replace a load of bytes with calls to functions of their own.
#[kernel]
fn read_bytes(input: Bytes, mut output: Array<u32>, at: u32) {
    workgroup(1, 1);
    output[0] = input.u32(at); // reads four bytes
}

#[test]
fn a_load_that_a_pass_has_rewritten_traps_at_the_authors_line() {
    for device in interpreters() {
        let arguments = [device.buffer(&[0; 8]).unwrap().into(), device.allocate(4).unwrap().into(), 5u32.into()];
        let outcome = device.run(&[device.load(&read_bytes().unwrap()).unwrap().launch(1, arguments).unwrap()]);
        let Err(Error::Trap(trap)) = outcome else { panic!("{} gave {outcome:?}", device.info()) };
        let outermost = trap.callers.last().unwrap_or(&trap.site);
        assert_points_at(outermost, (file!(), include_str!("traps.rs")), "reads four bytes");
        assert!(trap.to_string().contains(&outermost.to_string()), "{trap}");
    }
}

/// Stages a piece from `start`, and takes a `role` of two.
#[kernel]
fn promise(input: Bytes, mut output: Array<u32>, size: usize, start: usize, role: u32) {
    workgroup(1, 1);
    let staged = shared::<u32>(8);
    staged.stage_hinted((input, size), (start, 16), (0, 1), (&true, Some(role > 0))); // said to be inside
    commit_copies();
    await_copies(0);
    output[0] = staged[0] + take_role(role, 2); // one of two
}

#[test]
fn a_broken_promise_to_the_compiler_traps() {
    let device = Device::open(DeviceKind::Cpu).unwrap();
    let run = |start: usize, role: u32| {
        let (input, output) = (device.buffer(&[1; 24])?, device.allocate(4)?);
        let arguments = [input.into(), (&output).into(), 24usize.into(), start.into(), role.into()];
        device.run(&[device.load(&promise().unwrap())?.launch(1, arguments)?])?;
        output.read()
    };
    assert_eq!(run(0, 1).unwrap(), [2, 1, 1, 1]);
    for (start, role, marker) in [(4, 1, "said to be inside"), (0, 2, "one of two")] {
        let Err(Error::Trap(trap)) = run(start, role) else { panic!("{marker} did not trap") };
        assert_points_at(trap.site, (file!(), include_str!("traps.rs")), marker);
    }
}
