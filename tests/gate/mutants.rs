//! Faults planted in real kernels. The gate has to refuse each by name.

use quantloom::prelude::{Array, Bytes, Val};
use quantloom::runtime::{Device, DeviceKind, Element, Error, Evidence, Operation, Options, Shape};
use quantloom::{Order, Target};
use quantloom_codecs::{Form, Routine};
use quantloom_dsl::build::{Handle, Rewrite, rewrite};
use quantloom_dsl::ir::{Access, Binary, Block, Kernel, Op, Operand, Signal, Space, Statement, StatementKind, Type};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{codec, common, install_edited, install_mutant};

/// Every device that has a gate. The interpreter stands in for the oracle, which has none.
fn devices() -> Vec<Device> {
    let mut devices = common::devices();
    devices.retain(|device| device.info().target.is_some());
    devices.push(Device::interpret(Target::Cuda, common::options()));
    devices
}

fn matvec(name: &str) -> Routine {
    Routine::matvec(codec(name), Order::Serial)
}

/// Offers each list of statements to `change`, until it reports that it has made its change.
fn change_once(kernel: &mut Kernel, mut change: impl FnMut(&mut Vec<Statement>) -> bool) {
    fn visit(block: &mut Block, change: &mut impl FnMut(&mut Vec<Statement>) -> bool) -> bool {
        change(&mut block.statements)
            || block.statements.iter_mut().flat_map(|each| each.kind.blocks_mut()).any(|inner| visit(inner, change))
    }
    assert!(kernel.call_order().into_iter().any(|id| visit(&mut kernel.functions[id.0].body, &mut change)));
}

/// Checks that the device refuses `routine` by name, and returns the fault that it found.
fn refusal(device: &Device, routine: Routine) -> Error {
    let codec = routine.codec().unwrap();
    let operation = match routine.form() {
        Some(Form::Layer) => Operation::Layer(Order::Serial),
        Some(Form::Bare) => Operation::Matmul(Order::Serial),
        None => Operation::Gather,
    };
    let error = if let Routine::Pairs(..) | Routine::Tiles(..) = routine {
        device.admit(operation, codec).unwrap();
        let [error] = device.passed_over().try_into().unwrap();
        error
    } else {
        assert!(!device.supports(operation, codec), "{} offers a mutant of {}", device.kind(), routine.name());
        device.admit(operation, codec).unwrap_err()
    };
    let message = error.to_string();
    for name in [codec.name(), &routine.path().1, device.kind().name(), &device.info().description] {
        assert!(message.contains(name), "{name} is not named in: {message}");
    }
    let Error::Refused { fault, .. } = error else { panic!("not a refusal: {message}") };
    if let Error::Differs(difference) = &*fault {
        assert_ne!(difference.got, difference.want);
        assert!([difference.got, difference.want].iter().all(|bits| message.contains(&format!("{bits:#x}"))));
    }
    *fault
}

fn assert_differs(device: &Device, routine: Routine) {
    let fault = refusal(device, routine);
    assert!(matches!(fault, Error::Differs(_)), "{}: {fault}", device.kind());
}

/// Shortens the first right shift by a constant that the format's own file holds.
pub fn shorten_a_shift(kernel: &mut Kernel) {
    change_once(kernel, |statements| {
        statements.iter_mut().any(|Statement { kind, site }| match kind {
            StatementKind::Let(_, Op::Binary(Binary::ShiftRight, _, Operand::Constant(_, count)))
                if site.file().contains("formats") =>
            {
                *count -= 1;
                true
            }
            _ => false,
        })
    });
}

#[test]
fn a_wrong_shift() {
    for device in devices() {
        let routine = Routine::Gather(codec("Q4_K"));
        install_mutant(&device, routine, shorten_a_shift);
        assert_differs(&device, routine);
    }
}

#[test]
fn a_wrong_codebook_entry() {
    let mut random = SmallRng::seed_from_u64(0);
    for device in devices() {
        for routine in [Routine::Gather(codec("IQ1_S")), matvec("IQ2_S")] {
            install_mutant(&device, routine, |kernel| {
                let (table, _) = kernel.tables()[0];
                let Space::Table(words) = &mut kernel.memories[table.0].space else { unreachable!() };
                let entry = random.random_range(0..words.len());
                words[entry] ^= 2;
            });
            assert_differs(&device, routine);
        }
    }
}

/// Turns the first `(a · b) · c` of floats into `a · (b · c)`.
fn reassociate(kernel: &mut Kernel) {
    let term = kernel.functions.iter_mut().find(|function| function.name == "term").unwrap();
    let [.., first, second] = &mut term.body.statements[..] else { panic!("a term has two products") };
    let StatementKind::Let(inner, Op::Binary(Binary::Multiply, a, b)) = &mut first.kind else { panic!("{first:?}") };
    let StatementKind::Let(_, Op::Binary(Binary::Multiply, ab, c)) = &mut second.kind else { panic!("{second:?}") };
    assert_eq!((*ab, term.values[inner.0].ty), (Operand::Value(*inner), Type::F32));
    std::mem::swap(a, c);
    std::mem::swap(a, b);
}

#[test]
fn a_reassociated_product() {
    for device in devices() {
        install_mutant(&device, matvec("IQ4_NL"), reassociate);
        assert_differs(&device, matvec("IQ4_NL"));
    }
}

/// Q4_0's first product is exact for all but large sums, so few inputs tell its two orders apart.
#[test]
fn a_reassociated_product_in_any_kernel_that_multiplies() {
    for format in ["Q4_0", "IQ4_NL"] {
        let batched = Routine::batched(codec(format), Order::Serial, Form::Bare, &Target::Cuda.machine());
        for routine in batched.into_iter().chain([matvec(format), Routine::Pairs(codec(format), Form::Layer)]) {
            let device = Device::interpret(Target::Cuda, common::options());
            install_mutant(&device, routine, reassociate);
            assert_differs(&device, routine);
        }
    }
}

/// The IR cannot say it, so these take away the source's guard against it.
#[test]
fn a_fused_multiply_add() {
    let guards =
        [(DeviceKind::MetalHost, "#pragma METAL fp contract(off)"), (DeviceKind::HipHost, r#"asm("" : "+r"(value));"#)];
    for (kind, guard) in guards {
        let Some(device) = common::open_with(kind, Options { fast_math: true, ..common::options() }) else { continue };
        install_edited(&device, matvec("Q4_K"), guard, "").unwrap();
        assert_differs(&device, matvec("Q4_K"));
    }
}

/// A race may go either way on a real scheduler, so this takes the devices that have a fixed one.
#[test]
fn a_dropped_barrier() {
    let is_fixed = |device: &&Device| matches!(device.info().evidence, Evidence::HostShim | Evidence::Interpreter);
    for device in devices().iter().filter(is_fixed) {
        install_mutant(device, matvec("Q6_K"), |kernel| {
            change_once(kernel, |statements| {
                let barrier = statements.iter().position(|each| each.kind == StatementKind::Signal(Signal::Barrier));
                barrier.map(|index| statements.remove(index)).is_some()
            });
        });
        match (device.info().evidence, refusal(device, matvec("Q6_K"))) {
            (Evidence::Interpreter, Error::Trap(_)) | (Evidence::HostShim, Error::Differs(_)) => {}
            (_, fault) => panic!("{}: {fault}", device.kind()),
        }
    }
}

/// Reads every four bytes as one word, wherever they lie.
fn widen_loads(kernel: &mut Kernel) {
    let widen = |statement: &StatementKind| match *statement {
        StatementKind::Let(_, Op::Load { access: Access::Bytes(4), pointer, index }) => {
            let from = Handle::from(Bytes::from(pointer).at(Val::<u32>::from(index)));
            Rewrite::Value(Array::<u32>::from(from.operand()).load(0).into())
        }
        _ => Rewrite::Keep,
    };
    *kernel = rewrite(kernel.clone(), widen).unwrap();
}

/// On a GPU the fault would end the process's context, and the other tests with it.
#[test]
fn a_misaligned_wide_load() {
    for device in devices().iter().filter(|device| device.info().evidence != Evidence::Hardware) {
        let routine = Routine::Gather(codec("Q6_K"));
        install_mutant(device, routine, widen_loads);
        match (device.info().evidence, refusal(device, routine)) {
            (Evidence::Interpreter, Error::Trap(trap)) if trap.cause.contains("aligned") => {}
            (Evidence::HostShim, Error::Device { cause, .. }) if cause.contains("misaligned") => {}
            (Evidence::Simulated, Error::Device { .. }) | (Evidence::DriverOnCpu, Error::Differs(_)) => {}
            (_, fault) => panic!("{}: {fault}", device.kind()),
        }
    }
}

#[test]
fn a_mutant_that_does_not_compile_is_an_error_and_no_catch() {
    let Some(device) = common::open(DeviceKind::CudaHost) else { return };
    let outcome = install_edited(&device, Routine::Gather(codec("Q4_0")), ">>", ">>>");
    assert!(matches!(&outcome, Err(Error::Compile { kernel, .. }) if kernel == "q4_0_gather"), "{outcome:?}");
    assert!(device.supports(Operation::Gather, codec("Q4_0")), "the built-in kernel stays");
}

#[test]
fn a_refusal_needs_no_weights_stops_the_work_and_spares_the_rest() {
    let (device, q4_k) = (Device::interpret(Target::Hip, common::options()), codec("Q4_K"));
    install_mutant(&device, Routine::Gather(q4_k), shorten_a_shift);
    assert!(!device.supports(Operation::Gather, q4_k));
    assert!(device.supports(Operation::Matmul(Order::Serial), q4_k));
    assert!(device.supports(Operation::Gather, codec("Q5_K")));
    assert!(!device.supports(Operation::Matmul(Order::Serial), codec("Q8_K")), "it has no dot");

    let table = device.upload(q4_k, Shape::matrix(1, 256), &[0; 144]).unwrap();
    assert!(matches!(device.gather(&table, &[0], Element::F32), Err(Error::Refused { .. })));
}
