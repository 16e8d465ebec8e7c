//! A recorded pass serves one source on one toolchain, and nothing else.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use quantloom::Order;
use quantloom::runtime::{Device, DeviceKind, Error, Operation, Options};
use quantloom_codecs::Routine;

use crate::mutants::shorten_a_shift;
use crate::{codec, common, install_edited, install_mutant};

fn open(cache: &Path, fast_math: bool) -> Option<Device> {
    common::open_with(DeviceKind::HipHost, Options { cache: Some(cache.into()), fast_math, ..Options::default() })
}

fn records(cache: &Path) -> Vec<PathBuf> {
    fs::read_dir(cache.join("passes")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_changed_source_inherits_no_pass() {
    let (cache, q4_k) = (tempfile::tempdir().unwrap(), codec("Q4_K"));
    let Some(device) = open(cache.path(), false) else { return };
    assert!(device.supports(Operation::Gather, q4_k));
    let before = records(cache.path());
    assert_eq!(before.len(), 1);

    for device in [device, open(cache.path(), false).unwrap()] {
        install_mutant(&device, Routine::Gather(q4_k), shorten_a_shift);
        assert!(matches!(device.admit(Operation::Gather, q4_k), Err(Error::Refused { .. })));
    }
    assert_eq!(records(cache.path()), before);
}

/// Without its guard against fusion, one source is exact under one compiler setting and not under another.
#[test]
fn a_changed_toolchain_inherits_no_pass() {
    let (cache, q4_1) = (tempfile::tempdir().unwrap(), codec("Q4_1"));
    for fast_math in [false, true] {
        let Some(device) = open(cache.path(), fast_math) else { return };
        install_edited(&device, Routine::matvec(q4_1, Order::Serial), r#"asm("" : "+r"(value));"#, "").unwrap();
        assert_eq!(device.supports(Operation::Matmul(Order::Serial), q4_1), !fast_math);
    }
}

#[test]
fn a_sound_record_is_trusted_and_any_other_is_earned_again() {
    let cache = tempfile::tempdir().unwrap();
    let admit = || open(cache.path(), false).map(|device| device.admit(Operation::Gather, codec("Q8_0")).unwrap());
    let Some(()) = admit() else { return };
    let [path] = &records(cache.path())[..] else { panic!("one kernel has one record") };
    let sound = fs::read_to_string(path).unwrap();
    for field in ["version", "kernel", "source", "checker", "device", "hardware", "toolchain"] {
        assert!(sound.contains(&format!("\"{field}\":")), "{field} is missing from {sound}");
    }

    // Only a check writes a record, so its date shows whether one ran.
    let is_checked_given = |text: &str| {
        fs::write(path, text).unwrap();
        fs::File::options().write(true).open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        admit();
        assert_eq!(fs::read_to_string(path).unwrap(), sound);
        fs::metadata(path).unwrap().modified().unwrap() != SystemTime::UNIX_EPOCH
    };
    assert!(!is_checked_given(&sound));
    let other_driver = sound.replace("clang version", "clang version 1");
    let other_version = sound.replace("\"version\": ", "\"version\": 9");
    for damaged in ["", &sound[..sound.len() / 2], &other_driver, &other_version] {
        assert!(is_checked_given(damaged), "{damaged}");
    }
}
