//! The C launcher and the Rust module, compiled and run. No device is needed: Metal's launcher hands
//! its launches to the caller. `.ci/examples.sh` runs the other launchers on theirs.

use std::path::Path;
use std::process::Command;

use pretty_assertions::assert_eq;
use quantloom::{Codec, Generator, Interface, Order, Partner, Target};
use quantloom_codecs::kernels::sorted_size;
use quantloom_codecs::{Demand, Routine};
use tempfile::tempdir;

use crate::common::not_run;

const PROCESSORS: u32 = 132;
/// What the callers route to.
const EXPERTS: usize = 128;
/// Tokens, slots (none for a dense product), rows and width.
const SHAPES: [[usize; 4]; 19] = [
    [1, 0, 1, 32],
    [1, 0, 1024, 4096],
    [1, 0, 14336, 4096],
    [1, 0, 4096, 14336],
    [2, 0, 576, 1536],
    [8, 0, 14336, 4096],
    [8, 0, 1024, 4096],
    [8, 0, 4096, 4096],
    [3, 0, 4096, 14336],
    [2, 0, 4096, 14336],
    [2, 0, 4096, 4096],
    [16, 0, 4096, 4096],
    [16, 0, 1024, 4096],
    [100, 4, 32, 2048],
    [512, 0, 14336, 4096],
    [1, 8, 768, 2048],
    [100, 2, 768, 2048],
    [300, 2, 768, 2048],
    [512, 8, 768, 2048],
];

/// Each launch that the runtime would make for each shape: a gather, then the product.
fn launches_of_the_runtime() -> String {
    let codec = Codec::named("Q8_0").unwrap();
    let schedule = |routine: Routine| routine.build_for(&Target::Cuda.machine()).unwrap().1;
    let (quantise, matvec) = (Routine::Quantise(Partner::Q8_0), Routine::matvec(codec, Order::Serial));
    let tiles = Routine::tiles(codec, &Target::Cuda.machine());
    let mut text = String::new();
    for [tokens, slots, rows, width] in SHAPES {
        let mut launch = |routine: Routine, groups: usize| text += &format!("{} {groups}\n", routine.name());
        launch(Routine::Gather(codec), schedule(Routine::Gather(codec)).gather_groups(codec, tokens, width));
        let matrices = if slots == 0 { 1 } else { EXPERTS };
        let demand =
            Demand { tokens: tokens * slots.max(1) / matrices, rows: matrices * rows / PROCESSORS as usize, width };
        let product = Routine::for_product(codec, Order::Serial, demand, &Target::Cuda.machine(), &tiles);
        let is_separate = product != matvec || tokens * width > schedule(matvec).fuse_up_to();
        if is_separate {
            launch(quantise, schedule(quantise).quantise_groups(tokens, width));
        }
        let mut sorted = String::new();
        let groups = match product {
            Routine::Tiles(_, batch) if slots > 0 => {
                launch(Routine::Sort, EXPERTS + 1);
                let (batches, bytes) = sorted_size(tokens * slots, EXPERTS, batch.tokens() as usize);
                sorted = format!("{bytes} bytes of batches\n");
                schedule(product).tile_groups(batch, batches, rows, false)
            }
            Routine::Tiles(_, batch) => {
                schedule(product).tile_groups(batch, tokens.div_ceil(batch.tokens() as usize), rows, false)
            }
            _ => schedule(matvec).matvec_groups(PROCESSORS, tokens * slots.max(1), rows, width),
        };
        launch(product, groups);
        if is_separate && (product == matvec || groups > PROCESSORS as usize) {
            text += "early\n";
        }
        text += &sorted;
    }
    text
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn run_on_shapes(program: &Path) -> String {
    let numbers = SHAPES.as_flattened().iter().map(usize::to_string);
    output_of(Command::new(program).arg(PROCESSORS.to_string()).args(numbers))
}

fn fixture(name: &str) -> String {
    format!("{}/tests/generate/callers/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn q8_0(target: Target) -> Generator {
    Generator::new().target(target).format("Q8_0").clone()
}

/// Gives the launcher in `folder` CUDA's descriptions, without their code. Only CUDA has every kind of kernel.
fn describe_cuda_kernels(folder: &Path) {
    let tree = q8_0(Target::Cuda).generate().unwrap();
    for (path, contents) in tree.files() {
        let Some(name) = path.strip_prefix("cuda/").and_then(|path| path.strip_suffix("/describe.cu")) else {
            continue;
        };
        let lines = str::from_utf8(contents).unwrap().lines().filter(|line| !line.ends_with(".cu\""));
        let without_code = |line: &str| match line.split_once("(const void*)::") {
            Some((_, rest)) => format!("nullptr{}\n", &rest[rest.find(',').unwrap()..]),
            None => format!("{line}\n"),
        };
        std::fs::write(folder.join(name).join("describe.cpp"), lines.map(without_code).collect::<String>()).unwrap();
    }
}

#[test]
fn the_c_launcher_checks_arguments_and_launches_as_the_runtime_does() {
    if Command::new("c++").arg("--version").output().is_err() {
        return not_run("the C launcher", "there is no c++");
    }
    let out = tempdir().unwrap();
    let mut compiler = Command::new("c++");
    compiler.current_dir(&out).args(["-std=c++17", "-Wall", "-Wextra", "-Werror", "-I.", "-o", "caller"]);
    // Two copies, which link only if the prefix covers every symbol.
    for (name, tree) in [
        ("plain", q8_0(Target::Metal).tiles_everywhere().generate()),
        ("acme", q8_0(Target::Metal).prefix("acme").generate()),
    ] {
        let tree = tree.unwrap();
        tree.write(out.path().join(name)).unwrap();
        let sources = tree.files().filter(|(path, _)| path.ends_with(".cpp"));
        compiler.args(sources.map(|(path, _)| format!("{name}/{path}")));
    }
    describe_cuda_kernels(&out.path().join("plain/metal"));
    output_of(compiler.arg(fixture("caller.cpp")));
    output_of(
        Command::new("c++")
            .current_dir(&out)
            .args(["-xc", "-std=c99", "-pedantic-errors", "-fsyntax-only"])
            .arg("plain/metal/quantloom.h"),
    );
    assert_eq!(run_on_shapes(&out.path().join("caller")), launches_of_the_runtime(), "see templates/plan.cpp");
}

#[test]
fn the_rust_module_launches_as_the_runtime_does() {
    let out = tempdir().unwrap();
    let mut generator = q8_0(Target::Cuda);
    generator
        .format("IQ4_NL")
        .target(Target::Vulkan)
        .interface(Interface::Rust)
        .generate()
        .unwrap()
        .write(&out)
        .unwrap();
    let mut compiler = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    compiler.env("OUT_DIR", out.path()).args(["--edition=2021", "-Dwarnings", &fixture("caller.rs"), "--out-dir"]);
    output_of(compiler.arg(out.path()));
    assert_eq!(run_on_shapes(&out.path().join("caller")), launches_of_the_runtime(), "see templates/kernels.rs.tera");
}
