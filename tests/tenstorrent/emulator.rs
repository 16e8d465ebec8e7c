//! `tenstorrent-qemu` runs every kernel, and refuses source that breaks a rule of the chips.

use std::process::Command;

use quantloom::runtime::{DeviceKind, Error, Operation, Options};
use quantloom::{Generator, Order, Target};
use quantloom_codecs::Routine;

use crate::answer_key::{codec, every_format};
use crate::common;

#[test]
fn every_kernel_compiles_and_passes_the_gate() {
    let Some(device) = common::open(DeviceKind::TenstorrentQemu) else { return };
    for codec in every_format() {
        device.admit(Operation::Gather, codec).unwrap();
        for order in [Order::Serial, Order::Ggml].into_iter().filter(|_| codec.partner().is_some()) {
            device.admit(Operation::Matmul(order), codec).unwrap();
        }
    }
}

/// Some source, what replaces it, and what the refusal must then say.
const MUTATIONS: [(&str, &str, &str); 8] = [
    (
        "noc_async_read(from, address_of(to), size)",
        "noc_async_read(from + 32, address_of(to), 64)",
        "misaligned NoC transfer",
    ),
    ("noc_async_write(address_of(from),", "noc_async_write(address_of(from + 2),", "misaligned NoC transfer"),
    ("noc_address(byte.page) + (from - lead)", "noc_address(byte.page + 1) + (from - lead)", "outside its tensor"),
    ("noc_async_write_barrier();", "", "in flight"),
    // Sending a whole page overwrites the bytes beside the output.
    (
        "while (start < end) {",
        "if (start < end) start = 0, end = LINE_BYTES; while (start < end) {",
        "where the oracle has",
    ),
    (
        "const volatile u8* bytes = from.byte + index;",
        "const volatile u8* bytes = from.byte + index; if (N == 2) return *(const AnyHalf*)(from.byte + index);",
        "misaligned load",
    ),
    (
        "table(const u32*, u32 offset) { return at(offset); }",
        "table(const u32* words, u32) { return {(u8*)words}; }",
        "too much static data",
    ),
    ("void kernel_main() {", "void kernel_main() { volatile char large[2304]; large[0] = 0;", "stack overflow"),
];

#[test]
fn source_that_breaks_a_rule_of_the_chips_is_refused() {
    let options = Options { cache: None, ..common::options() };
    let Some(device) = common::open_with(DeviceKind::TenstorrentQemu, options) else { return };
    let routine = Routine::Gather(codec("IQ2_XS"));
    let (unit, schedule) = routine.build_for(&device.info().machine).unwrap();
    let original = device.compile(&unit).unwrap();
    for (right, wrong, cause) in MUTATIONS {
        assert_eq!(original.source().matches(right).count(), 1, "the source should have one `{right}`");
        let mut mutant = original.clone();
        for file in &mut mutant.files {
            file.contents = String::from_utf8_lossy(&file.contents).replace(right, wrong).into_bytes();
        }
        device.install(routine, schedule, mutant).unwrap();
        let outcome = device.check(routine, 0);
        let is_refused = matches!(&outcome, Err(Error::Refused { fault, .. }) if fault.to_string().contains(cause));
        assert!(is_refused, "`{wrong}` should be refused with {cause:?}, and gave {outcome:?}");
    }
}

/// A row of one block, of several, and of more than a line. None but the last is aligned to 16 bytes.
#[test]
fn a_tensor_may_have_pages_of_any_size() {
    let Some(_) = common::open(DeviceKind::TenstorrentQemu) else { return };
    let verify = |format, bytes| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quantloom"));
        command.args(["verify", "--device", "tenstorrent-qemu", "--codec", format]);
        command.env("QUANTLOOM_CACHE", common::options().cache.unwrap()).env("QUANTLOOM_TT_PAGE_BYTES", bytes);
        let output = command.output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for (format, bytes) in [("MXFP4", "17"), ("IQ4_NL", "324"), ("Q6_K", "3360")] {
        let (has_passed, said) = verify(format, bytes);
        assert!(has_passed && said.contains(&format!("pages of {bytes} bytes")), "{said}");
    }
    let (has_passed, said) = verify("Q8_K", "0");
    assert!(!has_passed && said.contains("must be from 1"), "{said}");
}

/// No emulator or simulator lets a transfer overtake a store, so this reads the machine code.
#[test]
fn stores_land_before_a_write_starts() {
    let Some(_) = common::open(DeviceKind::TenstorrentQemu) else { return };
    let out = tempfile::tempdir().unwrap();
    Generator::new()
        .target(Target::Tenstorrent)
        .format("Q8_K")
        .generate()
        .unwrap()
        .write(out.path().join("kernels"))
        .unwrap();
    std::fs::create_dir_all(out.path().join("api/dataflow")).unwrap();
    let header = include_str!("../../runtime/src/backends/tenstorrent/stand_in/dataflow_api.h");
    std::fs::write(out.path().join("api/dataflow/dataflow_api.h"), header).unwrap();
    let flags =
        "-march=rv32im -mabi=ilp32 -std=c++17 -O2 -ffreestanding -I. -S -o- kernels/tenstorrent/q8_k/gather.cpp";
    let output = Command::new("riscv64-unknown-elf-gcc").current_dir(&out).args(flags.split(' ')).output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    let before_writes: Vec<_> = listing.split("call\t_Z15noc_async_write").collect();
    assert!(before_writes.len() > 1, "{}", String::from_utf8_lossy(&output.stderr));
    for code in &before_writes[..before_writes.len() - 1] {
        let names = code.lines().filter_map(|line| line.split_whitespace().next());
        let last: Vec<_> = names.rev().filter(|name| ["sb", "sh", "sw", "lw", "addi"].contains(name)).collect();
        let store = last.iter().position(|name| name.starts_with('s')).unwrap();
        assert!(last[..store].ends_with(&["addi", "lw"]) && code.contains("addi zero"), "{last:?}");
    }
}
