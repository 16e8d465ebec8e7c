//! The gate: a device offers a kernel only after it has matched the oracle there.

mod brief;
mod checks;
mod record;
mod samples;

use quantloom_codecs::{Codec, Order, Routine};
use quantloom_dsl::ir::Kernel;
pub use samples::Samples;

use crate::{Buffer, Device, DeviceKind, Element, Error, Evidence, Launch, Loaded, Operation, Result};

/// The seed of the inputs that open a kernel.
const SEED: u64 = 0;

impl Device {
    /// Whether this device offers `operation` on `codec`. It needs no weights.
    pub fn supports(&self, operation: Operation, codec: Codec) -> bool {
        self.admit(operation, codec).is_ok()
    }

    /// Loads the kernels for `operation` on `codec`, and checks those with no recorded pass.
    /// The error of one that fails is [`Error::Refused`].
    pub fn admit(&self, operation: Operation, codec: Codec) -> Result<()> {
        let mut routines = operation.routines(codec)?;
        if routines.contains(&Routine::Matvec(codec, Order::Serial)) {
            routines.extend(Routine::for_prefill(codec, &self.info().machine));
        }
        routines.into_iter().try_for_each(|routine| self.admit_routine(routine))
    }

    pub(crate) fn admit_routine(&self, routine: Routine) -> Result<()> {
        let entry = self.entry(routine)?;
        let decide = || {
            let is_oracle = self.info().target.is_none();
            let recorded = || self.record(&entry.kernel.program).is_some_and(|record| record.exists());
            if is_oracle || recorded() { Ok(()) } else { self.check(routine, SEED) }
        };
        entry.verdict.get_or_init(decide).clone()
    }

    /// Checks one kernel against the oracle on inputs drawn from `seed`, whatever has been recorded.
    #[doc(hidden)]
    pub fn check(&self, routine: Routine, seed: u64) -> Result<()> {
        let entry = self.entry(routine)?;
        let record = self.record(&entry.kernel.program);
        let is_slow = self.kind == DeviceKind::Tenstorrent && self.info().evidence == Evidence::Simulated;
        let checks = if is_slow { brief::for_routine } else { checks::for_routine };
        for check in checks(routine, entry.schedule, &mut Samples::new(self.oracle(), seed))? {
            let want = (check.run)(self.oracle())?;
            let compare = |got: checks::Outcome| Ok(got.compare(&want)?);
            match (check.run)(self).and_then(compare) {
                Err(fault @ (Error::Differs(_) | Error::Trap(_) | Error::Device { .. })) => {
                    record.inspect(record::Record::forget);
                    return Err(self.refusal(routine, check.name, fault));
                }
                other => other?,
            }
        }
        record.inspect(record::Record::save);
        Ok(())
    }

    /// Checks a kernel of the caller's own against the oracle.
    ///
    /// `prepare` is called for this device and then for the oracle. It uploads the same inputs to
    /// each, and returns the launch and the buffer of `element`s to compare.
    pub fn check_kernel(
        &self,
        kernel: &Kernel,
        element: Element,
        prepare: impl Fn(&Self, &Loaded) -> Result<(Launch, Buffer)>,
    ) -> Result<()> {
        let run = |device: &Self| {
            let (launch, output) = prepare(device, &device.load(kernel)?)?;
            device.run(&[launch])?;
            output.read()
        };
        Ok(element.compare(&run(self)?, &run(self.oracle())?)?)
    }

    fn refusal(&self, routine: Routine, check: &'static str, fault: Error) -> Error {
        let (format, operation) = match routine {
            Routine::Quantise(partner) => (partner.name(), "quantise".to_owned()),
            Routine::Sort => ("experts", "sort".to_owned()),
            _ => (routine.codec().map_or("", |codec| codec.name()), routine.path().1),
        };
        let device = format!("{} ({})", self.kind, self.info().description);
        Error::Refused { device, operation, format, check, fault: Box::new(fault) }
    }
}
