//! The C header of activation functions gives the kernels' bits, however it is compiled.

use std::process::Command;

use quantloom::{Generator, Operation, Target};
use quantloom_codecs::plan::Glu;
use quantloom_oracle::activate;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::interfaces::{compiler, fixture, output_of};

#[test]
fn the_header_follows_the_interpreter_under_any_flags() {
    let Some(mut as_cpp) = compiler() else { return };
    let out = tempfile::tempdir().unwrap();
    let tree = Generator::new().target(Target::Metal).format("Q8_0").operation(Operation::Gather).generate().unwrap();
    tree.write(&out).unwrap();

    // The gate's tail, where results are subnormal, lies near -88 for SwiGLU, -52 for gpt-oss's and -10 for GeGLU.
    let mut random = SmallRng::seed_from_u64(0);
    let gates: Vec<f32> = (0..6000).map(|_| random.random_range(-110.0..30.0)).chain([0.0, -0.0, 1e-39]).collect();
    let ups: Vec<f32> = gates.iter().map(|_| random.random_range(-9.0..9.0)).collect();
    let (mut script, mut wanted) = (String::new(), String::new());
    for (glu, limit) in [(Glu::Swiglu, f32::INFINITY), (Glu::SwigluOai, 7.0), (Glu::Geglu, f32::INFINITY)] {
        let results = activate(glu, limit, &gates, &ups).unwrap();
        assert!(results.iter().any(|result| result.is_subnormal()), "{glu:?}");
        for ((gate, up), result) in gates.iter().zip(&ups).zip(results) {
            script += &format!("{} {:x} {:x} {:x}\n", glu as u32, gate.to_bits(), up.to_bits(), limit.to_bits());
            wanted += &format!("{:x}\n", result.to_bits());
        }
    }
    std::fs::write(out.path().join("script"), script).unwrap();

    let mut as_c = Command::new("c++");
    as_c.args(["-xc", "-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Werror", "-I."]);
    // Fast math also starts the program with subnormals flushed.
    as_cpp.args(["-xc++", "-O3", "-ffast-math", "-ffp-contract=fast", "-march=native"]);
    for mut compiler in [as_c, as_cpp] {
        output_of(compiler.current_dir(&out).args(["-o", "activations", &fixture("activations.c")]));
        let script = std::fs::File::open(out.path().join("script")).unwrap();
        let got = output_of(Command::new(out.path().join("activations")).stdin(script));
        assert_eq!(got.lines().zip(wanted.lines()).position(|(got, wanted)| got != wanted), None, "{compiler:?}");
        assert_eq!(got.len(), wanted.len());
    }
}
