//! `tenstorrent-qemu` runs every kernel, and refuses source that breaks a rule of the chips.

use quantloom::Order;
use quantloom::runtime::{DeviceKind, Error, Operation, Options};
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
        "noc_address(tensor, page), address_of(to), PAGE_BYTES",
        "noc_address(tensor, page) + 32, address_of(to), 64",
        "misaligned NoC transfer",
    ),
    ("address_of(line + start)", "address_of(line + start + 2)", "misaligned NoC transfer"),
    ("read_page(tensor, page, lines[line])", "read_page(tensor, page + 1, lines[line])", "outside its tensor"),
    ("noc_async_write_barrier();", "", "in flight"),
    // Sending a whole page overwrites the bytes beside the output.
    ("if (start == end) return;", "if (start == end) return; start = 0, end = PAGE_BYTES;", "where the oracle has"),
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
