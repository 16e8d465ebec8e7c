//! `quantloom codecs` and `quantloom devices`.

use crate::Partner;
use crate::cli::{Formats, print};
use crate::runtime::{Device, DeviceKind, Error};

pub fn codecs(formats: &Formats) -> anyhow::Result<()> {
    let width = formats.all().iter().map(|codec| codec.name().len() + 1).max().unwrap_or(0);
    print(format!("{:<width$} type  weights  bytes  bits/weight  activations", "format"))?;
    for codec in formats.all() {
        let (name, id, weights, bytes) = (codec.name(), codec.gguf_type(), codec.block_weights(), codec.block_bytes());
        let bits = f64::from(8 * (bytes + codec.side_bytes().iter().sum::<u32>())) / f64::from(weights);
        let partner = codec.partner().map_or("gather only", Partner::name);
        print(format!("{name:<width$} {id:>4}  {weights:>7}  {bytes:>5}  {bits:>11.3}  {partner}"))?;
    }
    Ok(())
}

pub fn devices() -> anyhow::Result<()> {
    for &kind in DeviceKind::ALL {
        let (label, detail) = match Device::open(kind) {
            Ok(device) => (device.info().evidence.to_string(), device.info().to_string()),
            Err(Error::Unavailable { reason, remedy, .. }) => ("not available".into(), format!("{reason}. {remedy}")),
            Err(error) => ("not available".into(), error.to_string()),
        };
        print(format!("{kind:<17} {label:<16} {detail}"))?;
    }
    Ok(())
}
