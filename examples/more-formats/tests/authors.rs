//! Each format is decoded as its authors' code does it.

use std::{fs, process::Command};

use more_formats::FORMATS;
use quantloom::runtime::{Device, DeviceKind, Element, Shape};

const ROWS: usize = 67;
const WIDTH: usize = 768;

#[test]
#[ignore = "it needs a C++ compiler, and a python3 that has MLX and NumPy"]
fn every_weight_has_its_authors_bits() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let mut answers = Command::new("python3");
    answers.arg("tests/answers.py").arg(folder.path()).args([ROWS, WIDTH].map(|size| size.to_string()));
    assert!(answers.status()?.success());

    let device = Device::open(DeviceKind::Cpu)?;
    for &codec in FORMATS {
        let read = |suffix: &str| fs::read(folder.path().join(codec.name().to_lowercase() + suffix)).unwrap();
        let sides = (0..codec.side_bytes().len()).map(|index| device.buffer(&read(&format!(".side{index}"))));
        let sides = sides.collect::<Result<Vec<_>, _>>()?;
        let weights = device.upload(codec, Shape::matrix(ROWS, WIDTH), &read(""))?.with_sides(&sides)?;
        assert!(device.dequantise(&weights, Element::F32)? == read(".f32"), "{} differs", codec.name());
    }
    Ok(())
}
