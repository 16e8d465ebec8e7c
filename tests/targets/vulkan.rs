//! SPIR-V on Mesa's drivers: run by two builds of lavapipe, and compiled by AMD's.

use std::path::PathBuf;
use std::process::Command;

use quantloom::Target;
use quantloom::runtime::{Device, DeviceKind};

use crate::{amdgpu, check_all, common, control, forbid, multiplies, program, sample, transcript, verify};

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

#[test]
fn both_lavapipes_pass_at_both_widths_in_both_variants_with_the_validation_layers_silent() {
    let Some(_) = system_file(VALIDATION, "explicit_layer.d/VkLayer_khronos_validation.json") else { return };
    let second = std::env::var_os("QUANTLOOM_SECOND_LAVAPIPE").map(PathBuf::from);
    if second.is_none() {
        common::not_run("a second lavapipe", "QUANTLOOM_SECOND_LAVAPIPE does not name its manifest");
    }
    let mut cases = Vec::new();
    for driver in system_driver("lvp").into_iter().chain(second) {
        for (width, target) in [8, 16].into_iter().flat_map(|w| [(w, Target::Vulkan), (w, Target::VulkanBaseline)]) {
            cases.push((driver.clone(), width, target, FORMATS[cases.len()]));
        }
    }
    if cases.is_empty() {
        return;
    }
    check_all(&cases, |(driver, width, target, format)| {
        let mut command = verify("vulkan", format);
        command.args((*target == Target::VulkanBaseline).then_some("--baseline"));
        command.env("VK_ICD_FILENAMES", driver).env("LP_NATIVE_VECTOR_WIDTH", (32 * width).to_string());
        command.env("VK_INSTANCE_LAYERS", VALIDATION).env("VK_LOADER_DEBUG", "layer");
        command.env("VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT");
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
fn with_a_division(mut program: quantloom_codegen::Program) -> quantloom_codegen::Program {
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

/// RADV compiles for a GPU that is not there, and prints the code. It takes its orders from the
/// environment, so the test runs itself again under them.
#[test]
fn amds_driver_neither_fuses_nor_approximates() {
    // The absent GPU has no memory to hold a codebook.
    let routines = sample(Target::Vulkan, &["Q4_1", "Q6_K", "IQ4_NL"]).into_iter();
    let routines: Vec<_> =
        routines.filter(|&routine| program(routine, Target::Vulkan).kernel.tables().is_empty()).collect();
    if std::env::var_os("RADV_FORCE_FAMILY").is_some() {
        let device = Device::open(DeviceKind::Vulkan).unwrap();
        let schedule = |routine: quantloom::Routine| routine.build_for(&device.info().machine).unwrap().1;
        for &routine in &routines {
            device.install(routine, schedule(routine), program(routine, Target::Vulkan)).unwrap();
        }
        return device.install(routines[0], schedule(routines[0]), with_a_division(control(Target::Vulkan))).unwrap();
    }

    let Some(driver) = system_driver("radeon") else { return };
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", "vulkan::amds_driver_neither_fuses_nor_approximates"]).env("VK_ICD_FILENAMES", driver);
    let said = transcript(again.env("RADV_FORCE_FAMILY", "gfx1100").env("RADV_DEBUG", "shaders,nocache")).unwrap();
    let mut listings: Vec<_> =
        said.split("\ndisasm:\n").skip(1).flat_map(|rest| rest.split("\nshader: ").next()).collect();
    let divided = amdgpu::check_floats(listings.pop().unwrap()).unwrap_err();
    assert!(divided.contains("an approximate division"), "{divided}");

    assert_eq!(listings.len(), routines.len());
    for (routine, listing) in routines.into_iter().zip(listings) {
        assert_eq!(amdgpu::check_floats(listing), Ok(()), "{}", routine.name());
        // A division by a constant would leave only its reciprocal behind.
        assert!(!listing.contains(&format!("{:#x}", 127f32.recip().to_bits())), "{}", routine.name());
        assert!(!multiplies(routine) || listing.contains("v_dot4"), "{} has no packed dot", routine.name());
    }
}
