//! The float functions that are written in the DSL: `exp`, SwiGLU, division and f16 conversion.

use half::f16;
use quantloom::kernels::exp;
use quantloom::prelude::*;
use quantloom::runtime::{Device, Element, Matmul, Options, Samples, Shape};
use quantloom::{Order, Target};
use quantloom_codecs::kernels::multiply_gradually;
use quantloom_dsl::ir::{Binary, Op, StatementKind, Type, Unary};

use crate::answer_key::{self, assert_bits, codec};
use crate::{interpreter, multiply};

const THREADS: u32 = 128;

enum Function {
    Exp,
    Divide,
    MultiplyGradually,
    Widen,
    Narrow,
}

#[kernel]
fn map(function: &Function, a: Array<u32>, b: Array<f32>, mut results: Array<u32>, count: u32) {
    workgroup(THREADS, 1);
    for i in (group_index() * THREADS + thread_index()..count).step_by(group_count() * THREADS) {
        results[i] = match function {
            Function::Exp => exp(f32_from_bits(a[i])).to_bits(),
            Function::Divide => (f32_from_bits(a[i]) / b[i]).to_bits(),
            Function::MultiplyGradually => multiply_gradually(f32_from_bits(a[i]), b[i]).to_bits(),
            Function::Widen => f16_to_f32(a[i]).to_bits(),
            Function::Narrow => f32_to_f16(f32_from_bits(a[i])),
        };
    }
}

fn apply(device: &Device, function: &Function, a: &[f32], b: &[f32]) -> Vec<u8> {
    let [first, second] = [a, b].map(|values| device.buffer(&Element::F32.encode(values)).unwrap());
    let results = device.allocate(4 * a.len()).unwrap();
    let arguments = [first.into(), second.into(), (&results).into(), (a.len() as u32).into()];
    device.run(&[device.load(&map(function).unwrap()).unwrap().launch(4, arguments).unwrap()]).unwrap();
    results.read().unwrap()
}

/// The interpreter after the passes of the target that has the least built in.
fn lowered() -> Device {
    Device::interpret(Target::VulkanBaseline, Options::default())
}

fn random_floats(seed: u64, count: usize) -> Vec<f32> {
    let device = interpreter();
    let mut samples = Samples::new(&device, seed);
    (0..count).map(|_| f32::from_bits(samples.below(1 << 32) as u32)).collect()
}

/// Zeros, subnormals, infinities, NaN and the neighbours of powers of two, with both signs.
fn edges() -> Vec<f32> {
    let exponents = [
        0, 1, 2, 23, 24, 25, 66, 67, 102, 103, 112, 113, 126, 127, 128, 133, 142, 143, 150, 151, 186, 187, 253, 254,
        255,
    ];
    let fractions = [0, 1, 2, 3, 0x3f_ffff, 0x40_0000, 0x40_0001, 0x7e_0000, 0x7f_fffe, 0x7f_ffff];
    let sizes = exponents.into_iter().flat_map(|exponent: u32| fractions.map(|fraction| exponent << 23 | fraction));
    sizes.flat_map(|size| [size, size | 1 << 31]).map(f32::from_bits).collect()
}

#[test]
fn the_passes_leave_no_native_division_or_f16_conversion() {
    let count_native = |kernel: &quantloom_dsl::ir::Kernel| {
        let mut count = 0;
        for function in kernel.call_order().into_iter().map(|id| &kernel.functions[id.0]) {
            function.body.walk(&mut |statement| match statement.kind {
                StatementKind::Let(_, Op::Unary(Unary::WidenF16 | Unary::NarrowF16, _)) => count += 1,
                StatementKind::Let(_, Op::Binary(Binary::Divide, a, _)) if function.type_of(a) == Type::F32 => {
                    count += 1
                }
                _ => {}
            });
        }
        count
    };
    for function in [Function::Divide, Function::Widen, Function::Narrow] {
        let kernel = map(&function).unwrap();
        assert_eq!(count_native(&kernel), 1);
        assert_eq!(count_native(&quantloom_codegen::lower(kernel, Target::VulkanBaseline, <_>::default()).unwrap()), 0);
    }
}

#[test]
fn lowered_division_is_ieee() {
    let (edges, count) = (edges(), 1 << 18);
    let (mut a, mut b): (Vec<_>, Vec<_>) = edges.iter().flat_map(|&a| edges.iter().map(move |&b| (a, b))).unzip();
    a.extend(random_floats(1, 2 * count));
    b.extend(random_floats(2, count).into_iter().chain(std::iter::repeat_n(127.0, count)));
    let want: Vec<_> = a.iter().zip(&b).map(|(a, b)| a / b).collect();
    // Only the first has a short way for the usual sizes.
    for device in [lowered(), Device::interpret(Target::Metal, Options::default())] {
        assert_bits(&apply(&device, &Function::Divide, &a, &b), &want, Element::F32, "a / b");
    }
}

/// A quotient is hardest to round where its significands' remainder is nearly half the divisor.
#[test]
fn lowered_division_rounds_the_nearest_of_ties() {
    let (mut a, mut b) = (Vec::new(), Vec::new());
    for divisor in (1u64 << 23 | 1..1 << 24).step_by(2 * 251) {
        for off in [1, divisor - 1] {
            // Halving modulo the divisor finds a dividend whose 2^24 times is one off a multiple of it.
            let dividend = divisor + (0..24).fold(off, |rest, _| (rest + rest % 2 * divisor) / 2);
            a.push(dividend as f32);
            b.push(divisor as f32);
        }
    }
    let want: Vec<_> = a.iter().zip(&b).map(|(a, b)| a / b).collect();
    assert_bits(&apply(&lowered(), &Function::Divide, &a, &b), &want, Element::F32, "a / b");
}

#[test]
fn lowered_widening_is_exact_for_every_f16() {
    let bits: Vec<_> = (0..=u16::MAX).map(|bits| f32::from_bits(bits.into())).collect();
    let want: Vec<_> = (0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32()).collect();
    assert_bits(&apply(&lowered(), &Function::Widen, &bits, &[]), &want, Element::F32, "f16 to f32");
}

#[test]
fn lowered_narrowing_rounds_to_even_around_every_f16() {
    let mut values = [edges(), random_floats(3, 1 << 17)].concat();
    for bits in 0..f16::INFINITY.to_bits() {
        let [low, high] = [bits, bits + 1].map(|bits| f16::from_bits(bits).to_f32().min(65_536.0));
        let tie = low.midpoint(high);
        values.extend([low, tie.next_down(), tie, tie.next_up()].into_iter().flat_map(|value| [value, -value]));
    }
    let words = apply(&lowered(), &Function::Narrow, &values, &[]);
    assert!(words.chunks(4).all(|word| word[2..] == [0, 0]), "an f16 has 16 bits");
    let halves: Vec<_> = words.chunks(4).flat_map(|word| [word[0], word[1]]).collect();
    assert_bits(&halves, &values, Element::F16, "f32 to f16");
}

fn exps(device: &Device, x: &[f32]) -> Vec<f32> {
    Element::F32.decode(&apply(device, &Function::Exp, x, &[]))
}

#[test]
fn exp_is_within_two_ulp() {
    let sweep = (0..1 << 19).map(|step| -106.0 + step as f32 * (196.0 / (1 << 19) as f32));
    let x: Vec<_> = sweep.chain(edges()).chain(random_floats(4, 1 << 18)).collect();
    for (&x, got) in x.iter().zip(exps(&interpreter(), &x)) {
        let exact = f64::from(x).exp();
        let nearest = exact as f32;
        if nearest.is_finite() {
            let ulp =
                f64::from(nearest.next_up().min(f32::MAX) - nearest).max(f64::from(nearest - nearest.next_down()));
            assert!((f64::from(got) - exact).abs() <= 2.0 * ulp, "exp({x:e}) is {exact:e}, not {got:e}");
        } else {
            assert!(got == nearest || (got.is_nan() && x.is_nan()), "exp({x:e}) is {nearest}, not {got:e}");
        }
    }
}

/// Wherever a factor or the product is subnormal, it takes integers alone.
#[test]
fn a_gradual_product_is_ieee() {
    let pairs = edges().into_iter().flat_map(|a| edges().into_iter().map(move |b| (a, b)));
    let (a, b): (Vec<_>, Vec<_>) =
        pairs.chain(random_floats(3, 1 << 18).into_iter().zip(random_floats(4, 1 << 18))).unzip();
    let want: Vec<_> = a.iter().zip(&b).map(|(a, b)| a * b).collect();
    assert!(want.iter().filter(|product| product.is_subnormal()).count() > 10_000);
    assert_bits(&apply(&interpreter(), &Function::MultiplyGradually, &a, &b), &want, Element::F32, "a product");
}

#[test]
fn swiglu_follows_its_definition() {
    let (device, codec, shape) = (interpreter(), codec("Q4_K"), Shape::matrix(200, 256));
    let mut samples = Samples::new(&device, 8);
    let x = samples.activations(256);
    let blocks = [(); 2].map(|()| samples.tame_blocks(codec, 200).unwrap());
    let [gate, up] = blocks.each_ref().map(|blocks| device.upload(codec, shape, blocks).unwrap());
    let [gates, ups] = blocks.each_ref().map(|blocks| answer_key::product(codec, Order::Serial, blocks, &x, 256));
    for dots in [&gates, &ups] {
        assert!(dots.iter().any(|&dot| dot > 2.0) && dots.iter().any(|&dot| dot < -2.0), "no dot passes the limit");
    }
    for limit in [f32::INFINITY, 2.0, 0.0] {
        let g: Vec<_> = gates.iter().map(|&gate| gate.min(limit)).collect();
        let powers = exps(&device, &g.iter().map(|g| -g).collect::<Vec<_>>());
        let want: Vec<_> = (0..200).map(|i| (g[i] * (1.0 / (1.0 + powers[i]))) * ups[i].clamp(-limit, limit)).collect();
        let got = multiply(&device, &Matmul { up: Some(&up), limit, ..Matmul::new(&gate) }, &x, Element::F32).result;
        assert_bits(&got, &want, Element::F32, format_args!("the limit {limit}"));
    }
}
