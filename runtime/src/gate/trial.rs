//! Running one trial on a device.

use quantloom_codecs::Routine;
use quantloom_codecs::plan::Buffer;
use quantloom_oracle::Memory;
use quantloom_oracle::trials::{Outcome, Trial};

use crate::{Device, Difference, Result};

impl Device {
    /// Runs a `trial` of `routine`, and compares what it leaves with what the oracle `wants`.
    pub(super) fn try_out(&self, routine: Routine, trial: &Trial, inputs: &Memory, wants: &Outcome) -> Result<()> {
        let routines = trial.helpers(routine).into_iter().chain([routine]);
        let kernels = routines.map(|routine| self.planned(routine)).collect::<Result<Vec<_>>>()?;
        let find = |wanted| *kernels.iter().find(|kernel| kernel.routine == wanted).expect("it was listed above");
        let plan = trial.plan(routine, &self.limits(), find)?;
        // Each buffer ends where its allocation does, so that a device can catch a read past it.
        let allocations = inputs.allocations.iter().map(|bytes| self.buffer(bytes)).collect::<Result<Vec<_>>>()?;
        let slice =
            |&(_, index, start): &(_, usize, usize)| allocations[index].slice(start, allocations[index].len() - start);
        let buffers = inputs.buffers.iter().map(slice).collect::<Result<Vec<_>>>()?;
        self.run(
            &self.bind(&plan, &inputs.buffers.iter().map(|&(buffer, ..)| buffer).zip(&buffers).collect::<Vec<_>>())?,
        )?;

        let read = |buffer| allocations[inputs.find(buffer).expect("every trial has one").0].read();
        let status = u32::from_le_bytes(read(Buffer::Status)?.try_into().expect("it has four bytes"));
        let got = Outcome { output: read(Buffer::Output(0))?, status, ..*wants };
        let guard = wants.lead / wants.element.map_or(4, |element| element.bytes() as usize);
        match got.words().zip(wants.words()).enumerate().find(|(_, (got, want))| got != want) {
            Some((index, (got, want))) => Err(Difference { index: index.saturating_sub(guard), got, want }.into()),
            None => Ok(()),
        }
    }
}
