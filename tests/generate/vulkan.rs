//! The Vulkan launcher in an engine that loads Vulkan itself, before drivers that claim more than they have.

use std::path::PathBuf;
use std::process::Command;

use quantloom::{Generator, Operation, Target};

use crate::common::not_run;
use crate::interfaces::{compiler, fixture, output_of, sources};

#[test]
fn the_launcher_links_no_loader_and_names_what_a_driver_lacks() {
    let Some(mut compiler) = compiler() else { return };
    let Some(headers) = std::env::var_os("QUANTLOOM_VULKAN_HEADERS").map(PathBuf::from) else {
        return not_run("the Vulkan launcher", "QUANTLOOM_VULKAN_HEADERS is not set");
    };
    let out = tempfile::tempdir().unwrap();
    let tree =
        Generator::new().target(Target::VulkanMatrix).format("Q8_0").operation(Operation::Gather).generate().unwrap();
    tree.write(out.path().join("kernels")).unwrap();
    // No kernel is reached, so a word will do for its code.
    std::fs::write(out.path().join("kernels/vulkan-matrix/q8_0/gather.spv.inc"), "0").unwrap();
    compiler.args(["-DVK_NO_PROTOTYPES", "-Ikernels/vulkan-matrix", "-isystem"]).arg(headers);
    output_of(compiler.current_dir(&out).args(sources(&tree, "kernels")).args([
        "-o",
        "caller",
        &fixture("vulkan.cpp"),
    ]));
    let said = output_of(&mut Command::new(out.path().join("caller")));
    let wanted = [
        "MoltenVK is not supported",
        "no integer dot product",
        "it has 4 storage buffers, and the device allows 3",
        "tiles run",
        "no cooperative matrices",
        "AMD GPU has no matrix instructions",
        "tiles run",
        "more than 64 threads",
        "does not offer matrix_shape",
    ];
    assert_eq!(said.lines().count(), wanted.len(), "{said}");
    for (line, wanted) in said.lines().zip(wanted) {
        assert!(line.contains(wanted), "{wanted} in {said}");
    }
}
