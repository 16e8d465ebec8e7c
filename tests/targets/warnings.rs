//! Generated C++ compiles in an engine that takes every warning for an error.

use std::path::Path;
use std::process::Command;

use quantloom::prelude::*;
use quantloom::{Generator, Loads, Machine, Target};
use quantloom_codecs::Routine;
use tempfile::{TempDir, tempdir};

use crate::{control, nvcc, program, tool, transcript};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const STRICT: &str = "-Wall -Wextra -Werror";
/// Each target's extension, and what makes a host's compiler take its source.
const DIALECTS: [(Target, &str, &str); 4] = [
    (Target::Cuda, "cu", "-std=c++17 -include cuda.h"),
    (Target::Hip, "hip", "-std=c++17 -DSHIM_GFX=11"),
    (Target::Metal, "metal", "-std=c++14"),
    (Target::Tenstorrent, "cpp", "-std=c++17 --target=riscv32"),
];

/// Uses neither its place in the grid nor most of its parameters.
#[kernel]
fn idle(_machine: &Machine, _input: Array<u32>, mut output: Array<u32>, _count: u32) {
    workgroup(1, 1);
    output[0] = 1;
}

/// A folder with the stand-ins for each target's own headers.
fn headers() -> TempDir {
    let (folder, backends) = (tempdir().unwrap(), Path::new(ROOT).join("runtime/src/backends"));
    let copy = |from: &str, to: &str| {
        let to = folder.path().join(to);
        std::fs::create_dir_all(to.parent().unwrap()).unwrap();
        std::fs::copy(backends.join(from), to).unwrap();
    };
    ["cuda.h", "grid.h", "runner.h", "metal_stdlib"].iter().for_each(|name| copy(&format!("host/shim/{name}"), name));
    copy("host/shim/hip_runtime.h", "hip/hip_runtime.h");
    copy("tenstorrent/stand_in/dataflow_api.h", "api/dataflow/dataflow_api.h");
    folder
}

fn compile(compiler: &str, flags: &str, source: &str) -> Result<String, String> {
    let folder = headers();
    // Only Apple's compiler knows these.
    let lines = source.split_inclusive('\n').filter(|line| !line.starts_with("#pragma METAL"));
    std::fs::write(folder.path().join("source.cpp"), lines.collect::<String>()).unwrap();
    let flags = format!("{STRICT} {flags} -fsyntax-only -isystem . -DSHIM_WAVE=32 -DSHIM_SHARED_BYTES=1 source.cpp");
    transcript(Command::new(compiler).current_dir(&folder).args(flags.split(' ')))
}

/// The prelude, and every decoder and kernel in a target's folder, as one source.
fn everything(folder: &Path, extension: &str) -> String {
    let mut source = std::fs::read_to_string(folder.join("prelude.h")).unwrap();
    let list = |folder: &Path| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let folders = list(folder).filter(|path| path.join("manifest.json").exists());
    let is_kernel = |path: &Path| path.extension().unwrap() == extension && path.file_stem().unwrap() != "describe";
    for (index, path) in folders.flat_map(|folder| list(&folder)).filter(|path| is_kernel(path)).enumerate() {
        // Tenstorrent's entry points all have one name.
        source += &format!("#define kernel_main kernel_{index}\n#include {path:?}\n#undef kernel_main\n");
    }
    assert!(source.contains("kernel_3"));
    source
}

#[test]
fn kernels_decoders_and_preludes_draw_no_warning() {
    let Some(clang) = tool(&["clang++-22", "clang++"]) else { return };
    let (mut generator, unusual) = (Generator::new(), tempdir().unwrap());
    generator.targets(DIALECTS.map(|dialect| dialect.0)).format("IQ4_NL").loads(Loads::Bytewise);
    generator.kernel("idle", idle).generate().unwrap().write(&unusual).unwrap();
    for (target, extension, flags) in DIALECTS {
        let trees = [Path::new(ROOT).join("targets"), unusual.path().to_owned()];
        let [usual, unusual] = trees.map(|tree| everything(&tree.join(target.name()), extension));
        for source in [usual, unusual, control(target).source()] {
            compile(clang, flags, &source).unwrap();
            if let Some(gcc) = (target == Target::Tenstorrent).then(|| tool(&["riscv64-unknown-elf-g++"])).flatten() {
                compile(gcc, "-std=c++17 -march=rv32im -mabi=ilp32", &source).unwrap();
            }
        }
        let careless = control(target).source() + "static int unused() { return 0; }\n";
        assert!(compile(clang, flags, &careless).unwrap_err().contains("unused function"));
    }
}

#[test]
fn nvcc_has_none_either() {
    let Some(nvcc) = nvcc() else { return };
    let (folder, host) = (tempdir().unwrap(), STRICT.replace(' ', ","));
    std::fs::write(folder.path().join("source.cu"), control(Target::Cuda).source()).unwrap();
    let arguments = ["-Werror", "all-warnings", "-Xcompiler", &host, "-arch=sm_80", "-c", "source.cu"];
    transcript(Command::new(nvcc).current_dir(&folder).args(arguments)).unwrap();
}

/// With MSVC for its host, nvcc rejects GCC's attributes or drops them, and with them an array's alignment.
#[test]
fn cuda_has_none_of_gccs_attributes() {
    let source = program(Routine::Gather(Codec::named("IQ2_S").unwrap()), Target::Cuda).source();
    let lines: Vec<_> = source.lines().collect();
    let is_exposed = |pair: &[&str]| pair[1].contains("__attribute__") && pair[0] != "#ifndef _MSC_VER";
    assert!(source.contains("QL_TABLE u32") && !lines.windows(2).any(is_exposed));
}
