//! Running one trial on a device.

use quantloom_codecs::Routine;
use quantloom_codecs::plan::Buffer;
use quantloom_oracle::trials::{Inputs, Outcome, Trial};

use crate::{Device, Difference, Result};

impl Device {
    /// Runs a `trial` of `routine`, and compares what it leaves with what the oracle `wants`.
    pub(super) fn try_out(&self, routine: Routine, trial: &Trial, inputs: &Inputs, wants: &Outcome) -> Result<()> {
        let routines = trial.helpers(routine).into_iter().chain([routine]);
        let kernels = routines.map(|routine| self.planned(routine)).collect::<Result<Vec<_>>>()?;
        let find = |wanted| *kernels.iter().find(|kernel| kernel.routine == wanted).expect("it was listed above");
        let plan = trial.plan(routine, &self.limits(), find)?;
        // Each buffer ends where its allocation does, so that a device can catch a read past it.
        let mut uploaded = Vec::new();
        for (buffer, start, bytes) in inputs.0.iter().filter(|(_, start, bytes)| bytes.len() > *start) {
            let whole = self.buffer(bytes)?;
            uploaded.push((*buffer, whole.slice(*start, bytes.len() - start)?, whole));
        }
        self.run(&self.bind(&plan, &uploaded.iter().map(|(buffer, part, _)| (*buffer, part)).collect::<Vec<_>>())?)?;

        let read =
            |wanted| uploaded.iter().find(|(buffer, ..)| *buffer == wanted).expect("every trial has one").2.read();
        let status = u32::from_le_bytes(read(Buffer::Status)?.try_into().expect("it has four bytes"));
        let got = Outcome { output: read(Buffer::Output)?, status, ..*wants };
        let guard = wants.lead / wants.element.map_or(4, |element| element.bytes() as usize);
        match got.words().zip(wants.words()).enumerate().find(|(_, (got, want))| got != want) {
            Some((index, (got, want))) => Err(Difference { index: index.saturating_sub(guard), got, want }.into()),
            None => Ok(()),
        }
    }
}
