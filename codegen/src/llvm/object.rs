//! From LLVM's IR to an object file.

use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetTriple};
use sha2::{Digest, Sha256};

use super::hoist::hoist_pinned_stores;
use crate::Isa;

/// The code is already inlined, unrolled and in vectors. LLVM's usual pipeline would regroup its
/// integer sums until they no longer fit the registers, and take several times as long.
const PASSES: &str = "function(sroa,adce,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,\
    loop-mssa(loop-rotate,licm),early-cse<memssa>,simplifycfg)";

/// The object is for this machine's operating system.
fn triple(isa: Isa) -> TargetTriple {
    let system = match std::env::consts::OS {
        "macos" => "apple-macosx11",
        "windows" => "pc-windows-msvc",
        _ => "unknown-linux-gnu",
    };
    TargetTriple::create(&format!("{}-{system}", if isa == Isa::Neon { "aarch64" } else { "x86_64" }))
}

/// All that an object depends on besides its IR and its target.
pub fn assembler() -> String {
    let (major, minor, patch) = inkwell::support::get_llvm_version();
    let settings = Sha256::digest(concat!(include_str!("object.rs"), include_str!("hoist.rs")));
    format!(
        "LLVM {major}.{minor}.{patch}, settings {:02x}{:02x}{:02x}{:02x}",
        settings[0], settings[1], settings[2], settings[3]
    )
}

/// Optimises and compiles what [`write`](super::write) gave.
pub fn assemble(text: &[u8], isa: Isa) -> Result<Vec<u8>, String> {
    static INITIALISED: Once = Once::new();
    INITIALISED.call_once(|| {
        Target::initialize_x86(&InitializationConfig::default());
        Target::initialize_aarch64(&InitializationConfig::default());
    });
    let (cpu, features) = match isa {
        Isa::Avx2 => ("x86-64-v3", ""),
        Isa::AvxVnni => ("x86-64-v3", "+avxvnni"),
        Isa::Avx512Vnni => ("x86-64-v4", "+avx512vnni"),
        Isa::Neon => ("generic", "+neon,+dotprod"),
    };
    let (triple, context) = (triple(isa), Context::create());
    let target = Target::from_triple(&triple).map_err(|error| error.to_string())?;
    let machine = target
        .create_target_machine(&triple, cpu, features, OptimizationLevel::Default, RelocMode::PIC, CodeModel::Small)
        .ok_or("this LLVM cannot compile for it")?;
    let compile = || {
        let terminated = [text, &[0]].concat();
        let module = context.create_module_from_ir(MemoryBuffer::create_from_memory_range_copy(&terminated, ""))?;
        module.verify()?;
        module.set_triple(&triple);
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        // A frame is larger than a page, and must not step over a thread's guard.
        let probe = context.create_string_attribute("probe-stack", "inline-asm");
        for kernel in module.get_functions().filter(|function| function.count_basic_blocks() > 0 && !cfg!(windows)) {
            kernel.add_attribute(AttributeLoc::Function, probe);
        }
        module.run_passes(PASSES, &machine, PassBuilderOptions::create())?;
        module.get_functions().flat_map(|function| function.get_basic_blocks()).for_each(hoist_pinned_stores);
        machine.write_to_memory_buffer(&module, FileType::Object)
    };
    compile().map(|object| object.as_slice().to_vec()).map_err(|error| error.to_string())
}
