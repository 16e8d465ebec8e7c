//! A kernel can store single bytes, and read its own output.

use quantloom::Machine;
use quantloom::prelude::*;
use quantloom::runtime::{Device, DeviceKind, Error};

use crate::common;

const BYTES: u32 = 203;

/// The device's machine, with no more than that many `threads`.
fn machine(device: &Device, threads: u32) -> Machine {
    let mut machine = device.info().machine;
    machine.threads = machine.threads.min(threads);
    machine
}

/// Threads that are neighbours write every other byte, so they share words with each other and with what was there.
#[kernel]
fn scatter(machine: &Machine, mut output: Array<u32>) {
    workgroup(machine.threads, 1);
    for i in (group_index() * machine.threads + thread_index()..BYTES / 2).step_by(group_count() * machine.threads) {
        output.store_byte(2 * i + 1, 0x100 + i);
    }
}

/// Triples each word, and then adds to what it reads back from `reach` words on.
#[kernel]
fn update(machine: &Machine, mut output: Array<u32>, count: u32, reach: u32) {
    workgroup(machine.threads, 1);
    for i in (group_index() * machine.threads + thread_index()..count).step_by(group_count() * machine.threads) {
        output[i] *= 3;
        output.store_byte(4 * i + 2, 7);
        output[i] = output[(i + reach) % count] + 1;
    }
}

#[test]
fn a_byte_is_stored_without_its_neighbours() {
    let want = Vec::from_iter((0..BYTES + 1).map(|at| if at % 2 == 1 && at < BYTES { at as u8 / 2 } else { 0xee }));
    for device in common::devices() {
        let output = device.buffer(&vec![0xee; want.len()]).unwrap();
        let kernel = device.load(&scatter(&machine(&device, 32)).unwrap()).unwrap();
        device.run(&[kernel.launch(3, [(&output).into()]).unwrap()]).unwrap();
        assert_eq!(output.read().unwrap(), want, "{}", device.info());
    }
}

fn updated(device: &Device, threads: u32, reach: u32) -> Result<Vec<u8>, Error> {
    let output = device.buffer(&Vec::from_iter((0..100u32).flat_map(|i| (i * 0x0101_0101).to_le_bytes())))?;
    let kernel = device.load(&update(&machine(device, threads)).unwrap())?;
    device.run(&[kernel.launch(2, [(&output).into(), 100u32.into(), reach.into()])?])?;
    output.read()
}

#[test]
fn a_thread_reads_what_was_there_and_what_it_wrote() {
    let want = (0..100u32).flat_map(|i| ((i.wrapping_mul(0x0303_0303) & !0xff_0000 | 7 << 16) + 1).to_le_bytes());
    for device in common::devices() {
        let got = updated(&device, 32, 0).unwrap();
        assert_eq!(got, Vec::from_iter(want.clone()), "{}", device.info());
    }
}

#[test]
fn reading_what_another_thread_or_workgroup_writes_traps() {
    let device = Device::open(DeviceKind::Cpu).unwrap();
    for threads in [4, 1] {
        let Err(Error::Trap(trap)) = updated(&device, threads, 1) else { panic!("{threads} threads did not race") };
        assert!(trap.cause.contains("race"), "{trap}");
        assert_eq!(trap.site.file(), file!());
    }
}
