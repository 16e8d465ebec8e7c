//! The gate: a device offers a kernel only after it has matched the oracle there.

mod own;
mod record;
mod samples;
mod trial;

use quantloom_codecs::{Codec, Routine};
use quantloom_oracle::Oracle;
use quantloom_oracle::trials::{self, Answers};
pub use samples::Samples;

use crate::{Device, DeviceKind, Error, Evidence, Operation, Result};

/// The seed of the inputs that open a kernel. It is the self-test's too.
const SEED: u64 = 0;
/// The most buffers that a built-in kernel takes. They are its first parameters.
const MAX_BUFFERS: usize = 16;

impl Device {
    /// Whether this device offers `operation` on `codec`. It needs no weights.
    pub fn supports(&self, operation: Operation, codec: Codec) -> bool {
        self.admit(operation, codec).is_ok()
    }

    /// Loads the kernels for `operation` on `codec`, and checks those with no recorded pass.
    ///
    /// A kernel that fails is [passed over](Self::passed_over) if a slower one can do its work. Otherwise the
    /// error is [`Error::Refused`].
    pub fn admit(&self, operation: Operation, codec: Codec) -> Result<()> {
        let routines = [Routine::required(operation, codec)?, self.optional_routines(operation, codec)?].concat();
        routines.into_iter().try_for_each(|routine| self.offers(routine).map(drop))?;
        // The passes may have been recorded, so that nothing has been launched yet. A graph's capture cannot allocate.
        if self.can_borrow() {
            self.status()?;
            self.spare_word(MAX_BUFFERS - 1)?;
        }
        Ok(())
    }

    /// Why each kernel that this device does without has failed. Results are right, but they come more slowly.
    pub fn passed_over(&self) -> Vec<Error> {
        self.passed_over.borrow().iter().map(|(_, error)| error.clone()).collect()
    }

    pub(crate) fn passes_over(&self, routine: Routine) -> bool {
        self.passed_over.borrow().iter().any(|(known, _)| *known == routine)
    }

    /// The kernels that only make `operation` faster. It is an error if the format contradicts itself.
    pub(crate) fn optional_routines(&self, operation: Operation, codec: Codec) -> Result<Vec<Routine>> {
        let find = || {
            Oracle::default().admit(codec, operation)?;
            Ok(Routine::optional(operation, codec, &self.info().machine))
        };
        self.optional.borrow_mut().entry((operation, codec)).or_insert_with(find).clone()
    }

    /// Whether `routine` has passed. The mat-vec can do the work of any other kernel of a product, so for those
    /// a failure is no error.
    pub(crate) fn offers(&self, routine: Routine) -> Result<bool> {
        let is_needed = matches!(routine, Routine::Gather(_) | Routine::Encode(_) | Routine::Matvec(..));
        if self.passes_over(routine) {
            return Ok(false);
        }
        match self.admit_routine(routine) {
            Err(error @ (Error::Refused { .. } | Error::Compile { .. } | Error::Device { .. })) if !is_needed => {
                self.passed_over.borrow_mut().push((routine, error));
                self.offered.take();
                Ok(false)
            }
            verdict => verdict.map(|()| true),
        }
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
        let trials = if is_slow { vec![trials::brief(routine)] } else { trials::list(routine, &entry.schedule) };
        let (mut answers, mut is_whole) = (Answers::new((seed ^ seed >> 32) as u32), true);
        for mut trial in trials {
            let (inputs, wants) = answers.set(routine, &entry.schedule, &trial)?;
            let try_out = |trial: &_| self.try_out(routine, trial, &inputs, &wants);
            let mut verdict = try_out(&trial);
            // The fault may be the quantiser's. The device then does without that, and the mat-vec quantises for itself.
            let is_refused = |helper| matches!(self.offers(helper), Ok(false));
            if verdict.is_err()
                && matches!(routine, Routine::Matvec(..) | Routine::Pairs(..))
                && trial.helpers(routine).into_iter().any(is_refused)
            {
                (trial.is_fused, is_whole) = (true, false);
                verdict = try_out(&trial);
            }
            match verdict {
                Err(fault @ (Error::Differs(_) | Error::Trap(_) | Error::Device { .. })) => {
                    record.inspect(record::Record::forget);
                    return Err(self.refusal(routine, trial.name, fault));
                }
                other => other?,
            }
        }
        record.filter(|_| is_whole).inspect(record::Record::save);
        Ok(())
    }

    fn refusal(&self, routine: Routine, check: &'static str, fault: Error) -> Error {
        let (format, operation) = match routine {
            Routine::Quantise(partner) => (partner.name(), "quantise".to_owned()),
            Routine::Sort(_) => ("experts", routine.path().1),
            _ => (routine.codec().map_or("", |codec| codec.name()), routine.path().1),
        };
        let device = format!("{} ({})", self.kind, self.info().description);
        Error::Refused { device, operation, format, check, fault: Box::new(fault) }
    }
}
