//! Checking a kernel of the caller's own.

use std::sync::Arc;

use quantloom_dsl::ir::{Kernel, StatementKind, Type};

use crate::element::compare_words;
use crate::error::ensure;
use crate::{Argument, Buffer, Device, Element, Launch, Loaded, Result};

impl Device {
    /// Checks a kernel of the caller's own against the oracle.
    ///
    /// `prepare` is called for this device and then for the oracle. It uploads the same inputs to each, and returns
    /// the launch and the buffer to compare. Any NaN of type `element` equals any other, unless the kernel stores
    /// `i32`s there. For other integers, use [`check_kernel_exactly`](Self::check_kernel_exactly).
    pub fn check_kernel(
        &self,
        kernel: &Kernel,
        element: Element,
        prepare: impl Fn(&Self, &Loaded) -> Result<(Launch, Buffer)>,
    ) -> Result<()> {
        let [(got, may_be_floats), (want, _)] = self.outputs(kernel, prepare)?;
        Ok(if may_be_floats { element.compare(&got, &want) } else { compare_words(&got, &want) }?)
    }

    /// [`check_kernel`](Self::check_kernel), byte for byte whatever the buffer holds.
    pub fn check_kernel_exactly(
        &self,
        kernel: &Kernel,
        prepare: impl Fn(&Self, &Loaded) -> Result<(Launch, Buffer)>,
    ) -> Result<()> {
        let [(got, _), (want, _)] = self.outputs(kernel, prepare)?;
        Ok(compare_words(&got, &want)?)
    }

    /// This device's output and the oracle's, each with whether it can hold floats.
    fn outputs(
        &self,
        kernel: &Kernel,
        prepare: impl Fn(&Self, &Loaded) -> Result<(Launch, Buffer)>,
    ) -> Result<[(Vec<u8>, bool); 2]> {
        let run = |device: &Self| -> Result<_> {
            let (launch, output) = prepare(device, &device.load(kernel)?)?;
            let may_be_floats = !stores_integers(kernel, &launch, &output);
            device.run(&[launch])?;
            Ok((output.read()?, may_be_floats))
        };
        let (got, want) = (run(self)?, run(self.oracle())?);
        ensure!(
            got.0.len() == want.0.len(),
            "the device's output has {} bytes, and the oracle's {}",
            got.0.len(),
            want.0.len()
        );
        Ok([got, want])
    }
}

/// Whether `kernel` stores signed integers to `output`. A `u32` may be a float's bits, so only the caller can tell.
fn stores_integers(kernel: &Kernel, launch: &Launch, output: &Buffer) -> bool {
    let is_output = |argument: &Argument| matches!(argument, Argument::Buffer(buffer) if Arc::ptr_eq(&buffer.allocation, &output.allocation));
    let memories: Vec<Type> = kernel
        .parameters()
        .zip(&launch.arguments)
        .filter(|(_, argument)| is_output(argument))
        .map(|(parameter, _)| parameter.ty)
        .collect();
    kernel.call_order().into_iter().map(|id| &kernel.functions[id.0]).any(|function| {
        let mut found = false;
        function.body.walk(&mut |statement| {
            if let StatementKind::Store { pointer, value, .. } = statement.kind {
                found |= memories.contains(&function.type_of(pointer)) && function.type_of(value) == Type::I32;
            }
        });
        found
    })
}
