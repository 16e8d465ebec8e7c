//! SPIR-V: valid, and stating everything that exactness needs of a driver.

use std::collections::HashSet;

use quantloom::Target;
use quantloom_codecs::Routine;

use crate::{check_all, control, every_kernel, forbid, multiplies, program, run_on, tool};

/// The only extended instructions in use. None touches a float.
const EXTENDED: [&str; 5] = ["UMin", "UMax", "SMin", "SMax", "FindUMsb"];
/// Instructions whose result a driver may approximate or flush.
const INEXACT: [&str; 6] = ["OpFDiv", "OpFRem", "OpFMod", "OpFNegate", "OpDot", "OpQuantizeToF16"];

fn check_floats(listing: &str) -> Result<(), String> {
    let uncontracted: HashSet<_> = listing
        .lines()
        .filter_map(|line| line.trim().strip_prefix("OpDecorate ")?.strip_suffix(" NoContraction"))
        .collect();
    assert!(listing.contains("= OpFMul "), "the disassembly was not understood");
    forbid(listing, "inexact", |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [result, "=", "OpFAdd" | "OpFSub" | "OpFMul", ..] => !uncontracted.contains(result),
        [_, "=", "OpExtInst", _, _, name, ..] => !EXTENDED.contains(&name),
        [_, "=", name, ..] => INEXACT.contains(&name),
        _ => line.contains("RelaxedPrecision"),
    })
}

fn inspect(routine: Routine, target: Target) -> Result<(), String> {
    let program = program(routine, target);
    let binary = &program.main_file().contents;
    run_on(
        "spirv-val",
        &["--target-env", if target == Target::VulkanMatrix { "vulkan1.3" } else { "vulkan1.1" }],
        binary,
    )?;
    let listing = run_on("spirv-dis", &[], binary)?;
    check_floats(&listing)?;

    if target == Target::VulkanBaseline {
        let demands = |line: &str| line.contains("OpCapability") || line.contains("OpExtension");
        return forbid(&listing, "beyond the baseline", |line| demands(line) && line.trim() != "OpCapability Shader");
    }
    let mut wanted = vec!["RoundingModeRTE 32", "SignedZeroInfNanPreserve 32"];
    let dot = if target == Target::VulkanMatrix { "OpCooperativeMatrixMulAddKHR" } else { "OpSDot" };
    wanted.extend(multiplies(routine).then_some(dot));
    assert!(target != Target::VulkanMatrix || program.kernel.threads >= 64, "a subgroup may have 64 threads");
    wanted.into_iter().find(|text| !listing.contains(text)).map_or(Ok(()), |text| Err(format!("{text} is missing")))
}

#[test]
fn every_kernel_of_each_variant_is_valid_and_exact() {
    let Some(_) = tool(&["spirv-val"]).and(tool(&["spirv-dis"])) else { return };
    for target in [Target::Vulkan, Target::VulkanMatrix, Target::VulkanBaseline] {
        let mut routines = every_kernel(target);
        // Its other kernels are those of `vulkan`.
        routines.retain(|routine| target != Target::VulkanMatrix || matches!(routine, Routine::Tiles(..)));
        check_all(&routines, |&routine| {
            inspect(routine, target).map_err(|fault| format!("{} for {target}: {fault}", routine.name()))
        });
    }
}

#[test]
fn a_lost_decoration_and_a_division_are_noticed() {
    let Some(disassembler) = tool(&["spirv-dis"]) else { return };
    let listing = run_on(disassembler, &[], &control(Target::Vulkan).main_file().contents).unwrap();
    assert_eq!(check_floats(&listing), Ok(()));
    assert!(check_floats(&listing.replacen("NoContraction", "", 1)).is_err());
    assert!(check_floats(&listing.replacen("OpFAdd", "OpFDiv", 1)).unwrap_err().contains("OpFDiv"));
}
