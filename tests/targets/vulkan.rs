//! SPIR-V on Mesa's drivers: run by two builds of lavapipe, and compiled by AMD's.

use std::path::PathBuf;

use quantloom::Target;
use quantloom::runtime::{Device, DeviceKind};
use quantloom_codecs::Routine;
use quantloom_codegen::Program;

use crate::{
    again, amdgpu, check_all, common, control, every_kernel, forbid, multiplies, program, sample, transcript, verify,
};

const VALIDATION: &str = "VK_LAYER_KHRONOS_validation";

/// One for each combination of driver, subgroup width and variant.
const FORMATS: [&str; 8] = ["IQ4_NL", "Q2_K", "IQ1_S", "Q5_1", "MXFP4", "TQ1_0", "IQ3_XXS", "Q1_0"];

/// A file that the system's Vulkan packages install, or none after saying that it is missing.
fn system_file(subject: &str, name: &str) -> Option<PathBuf> {
    let path = PathBuf::from("/usr/share/vulkan").join(name);
    if !path.exists() {
        common::not_run(subject, &format!("{} is missing", path.display()));
    }
    path.exists().then_some(path)
}

fn system_driver(name: &str) -> Option<PathBuf> {
    system_file(&format!("Mesa's {name} driver"), &format!("icd.d/{name}_icd.{}.json", std::env::consts::ARCH))
}

pub fn second_lavapipe() -> Option<PathBuf> {
    let second = std::env::var_os("QUANTLOOM_SECOND_LAVAPIPE").map(PathBuf::from);
    if second.is_none() {
        common::not_run("a second lavapipe", "QUANTLOOM_SECOND_LAVAPIPE does not name its manifest");
    }
    second
}

#[test]
fn both_lavapipes_pass_at_both_widths_in_both_variants_with_the_validation_layers_silent() {
    let Some(layers) = std::env::var_os("QUANTLOOM_VULKAN_LAYERS") else {
        return common::not_run(VALIDATION, "QUANTLOOM_VULKAN_LAYERS does not name its folder");
    };
    let mut cases = Vec::new();
    // Only the newer has cooperative matrices, and only at a width of 8.
    let drivers = system_driver("lvp").map(|old| (old, Target::Vulkan));
    for (driver, best) in drivers.into_iter().chain(second_lavapipe().map(|new| (new, Target::VulkanMatrix))) {
        let baseline = Target::VulkanBaseline;
        for (width, target) in [(8, best), (8, baseline), (16, Target::Vulkan), (16, baseline)] {
            cases.push((driver.clone(), width, target, FORMATS[cases.len()]));
        }
    }
    // These four have every pair of driver, width and variant.
    let mut turns = 0..;
    cases.retain(|_| crate::exhaustive() || matches!(turns.next(), Some(1 | 2 | 4 | 7)));
    if cases.is_empty() {
        return;
    }
    check_all(&cases, |(driver, width, target, format)| {
        let mut command = verify("vulkan", format);
        command.args((*target == Target::VulkanBaseline).then_some("--baseline"));
        command.env("VK_ICD_FILENAMES", driver).env("LP_NATIVE_VECTOR_WIDTH", (32 * width).to_string());
        command.env("VK_LAYER_PATH", &layers).env("LD_LIBRARY_PATH", &layers);
        command.env("VK_INSTANCE_LAYERS", VALIDATION).env("VK_LOADER_DEBUG", "layer");
        command.env("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "true");
        let said = transcript(&mut command)?;
        assert!(said.contains(&format!("subgroups of {width}, {target}\n")), "another device ran: {said}");
        let is_layer = |line: &str| line.contains("Inserted device layer") && line.contains(VALIDATION);
        assert!(said.lines().any(is_layer), "the layer was not loaded: {said}");
        forbid(&said, format, |line| {
            ["VUID-", "Validation Error", "Validation Warning"].iter().any(|s| line.contains(s))
        })
    });
}

/// Turns a program's first float addition into a division.
fn with_a_division(mut program: Program) -> Program {
    const HEADER_WORDS: usize = 5;
    const OP_F_ADD: u16 = 129;
    const OP_F_DIV: u8 = 136;
    let (words, mut at) = (program.words(), HEADER_WORDS);
    while words[at] as u16 != OP_F_ADD {
        at += words[at] as usize >> 16;
    }
    program.files[0].contents[4 * at] = OP_F_DIV;
    program
}

/// AMD's machine code for each of the SPIR-V `programs`, which have no tables: RADV compiles for a
/// GPU that is not there, and so has no memory. It takes its orders from the environment, so the
/// test runs again under them, and gets nothing there.
pub fn compiled_by_amd(programs: impl FnOnce() -> Vec<Program>) -> Option<Vec<String>> {
    let Some(mut again) = again() else {
        // Nothing is launched, so any routine can hold them.
        let (device, routine) = (Device::open(DeviceKind::Vulkan).unwrap(), every_kernel(Target::Vulkan)[0]);
        let (_, schedule) = routine.build_for(&device.info().machine).unwrap();
        programs().into_iter().for_each(|program| device.install(routine, schedule, program).unwrap());
        return None;
    };
    again.env("VK_ICD_FILENAMES", system_driver("radeon")?);
    let said = transcript(again.env("RADV_FORCE_FAMILY", "gfx1100").env("RADV_DEBUG", "shaders,nocache")).unwrap();
    Some(said.split("\ndisasm:\n").skip(1).flat_map(|rest| rest.split("\nshader: ").next()).map(Into::into).collect())
}

/// A sample of the kernels that have no tables.
pub fn without_tables(target: Target, names: &[&str]) -> Vec<Routine> {
    sample(target, names).into_iter().filter(|&routine| program(routine, target).kernel.tables().is_empty()).collect()
}

#[test]
fn amds_driver_neither_fuses_nor_approximates() {
    let routines = without_tables(Target::Vulkan, &["Q4_1", "Q6_K", "IQ4_NL"]);
    let programs = routines.iter().map(|&routine| program(routine, Target::Vulkan));
    let programs = || programs.chain([with_a_division(control(Target::Vulkan))]).collect();
    let Some(mut listings) = compiled_by_amd(programs) else { return };
    let divided = amdgpu::check_floats(&listings.pop().unwrap()).unwrap_err();
    assert!(divided.contains("an approximate division"), "{divided}");

    assert_eq!(listings.len(), routines.len());
    for (routine, listing) in routines.into_iter().zip(listings) {
        assert_eq!(amdgpu::check_floats(&listing), Ok(()), "{}", routine.name());
        // A division by a constant would leave only its reciprocal behind.
        assert!(!listing.contains(&format!("{:#x}", 127f32.recip().to_bits())), "{}", routine.name());
        assert!(!multiplies(routine) || listing.contains("v_dot4"), "{} has no packed dot", routine.name());
    }
}
