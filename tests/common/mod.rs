//! What the test suites share: devices, and the rule that a skip is never silent.

#![allow(dead_code, reason = "each suite uses its own part")]

use std::io::Write;

use quantloom::runtime::{Device, DeviceKind, Error, Options};

/// The devices that need nothing but software. The others are used where they are found.
pub const SOFTWARE: [DeviceKind; 8] = [
    DeviceKind::Cpu,
    DeviceKind::CpuJit,
    DeviceKind::Vulkan,
    DeviceKind::WebGpu,
    DeviceKind::CudaHost,
    DeviceKind::HipHost,
    DeviceKind::MetalHost,
    DeviceKind::TenstorrentQemu,
];

/// Names hardware that is missing, which no test can require.
#[allow(clippy::explicit_write, reason = "the harness hides what a passing test prints with `eprintln!`")]
pub fn announce(subject: &str, reason: &str) {
    static ANNOUNCED: std::sync::Mutex<Vec<String>> = std::sync::Mutex::new(Vec::new());
    let mut announced = ANNOUNCED.lock().unwrap();
    if !announced.iter().any(|known| known == subject) {
        announced.push(subject.to_owned());
        writeln!(std::io::stderr(), "NOT RUN: {subject}: {reason}").unwrap();
    }
}

/// Whether to try every combination, rather than a sample of them.
pub fn exhaustive() -> bool {
    std::env::var_os("QUANTLOOM_EXHAUSTIVE").is_some()
}

/// Names a toolchain that is missing. With `QUANTLOOM_REQUIRE_TOOLCHAINS` set, that fails the test.
pub fn not_run(subject: &str, reason: &str) {
    assert!(std::env::var_os("QUANTLOOM_REQUIRE_TOOLCHAINS").is_none(), "{subject} is required: {reason}");
    announce(subject, reason);
}

/// Options that keep the tests' passes and binaries out of the user's own cache.
pub fn options() -> Options {
    let cache = std::env::var_os("QUANTLOOM_CACHE").unwrap_or(concat!(env!("CARGO_TARGET_TMPDIR"), "/cache").into());
    Options { cache: Some(cache.into()), ..Options::default() }
}

/// The device, or none after saying that it is missing.
pub fn open_with(kind: DeviceKind, options: Options) -> Option<Device> {
    match Device::open_with(kind, options) {
        Ok(device) => return Some(device),
        Err(error @ Error::Unavailable { .. }) if SOFTWARE.contains(&kind) => not_run(kind.name(), &error.to_string()),
        Err(error @ Error::Unavailable { .. }) => announce(kind.name(), &error.to_string()),
        Err(error) => panic!("{kind} does not open: {error}"),
    }
    None
}

pub fn open(kind: DeviceKind) -> Option<Device> {
    open_with(kind, options())
}

/// Every device that is here, but for `tenstorrent`, whose simulator is too slow for whole suites.
/// `QUANTLOOM_TEST_DEVICES=cuda,vulkan` chooses others.
pub fn devices() -> Vec<Device> {
    if let Ok(names) = std::env::var("QUANTLOOM_TEST_DEVICES") {
        return names.split(',').map(|name| Device::open_with(name.parse().unwrap(), options()).unwrap()).collect();
    }
    DeviceKind::ALL.iter().copied().filter(|&kind| kind != DeviceKind::Tenstorrent).filter_map(open).collect()
}
