//! `quantloom codecs` and `quantloom devices`.

use quantloom::runtime::{Device, DeviceKind, Error};
use quantloom::{BUILT_IN, Partner};

use crate::print;

pub fn codecs() -> anyhow::Result<()> {
    print("format    type  weights  bytes  bits/weight  activations")?;
    for codec in BUILT_IN {
        let (name, id, weights, bytes) = (codec.name(), codec.gguf_type(), codec.block_weights(), codec.block_bytes());
        let bits = f64::from(8 * bytes) / f64::from(weights);
        let partner = codec.partner().map_or("gather only", Partner::name);
        print(format!("{name:<9} {id:>4}  {weights:>7}  {bytes:>5}  {bits:>11.3}  {partner}"))?;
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
