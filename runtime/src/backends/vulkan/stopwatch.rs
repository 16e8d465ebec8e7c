//! Timing a submission on the device's own clock, which leaves out the cost of submitting it.

use std::time::{Duration, Instant};

use ash::vk;

use super::Context;
use crate::Result;

pub struct Stopwatch<'a> {
    context: &'a Context,
    stamps: vk::QueryPool,
}

impl<'a> Stopwatch<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        let wanted = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(2);
        // SAFETY: `Drop` destroys the pool.
        Ok(Self { context, stamps: unsafe { context.device.create_query_pool(&wanted, None) }? })
    }

    /// Records `body` between two timestamps.
    pub fn around(&self, commands: vk::CommandBuffer, body: impl FnOnce()) {
        let (device, stage) = (&self.context.device, vk::PipelineStageFlags::BOTTOM_OF_PIPE);
        if self.context.tick.is_none() {
            return body();
        }
        // SAFETY: the command buffer is recording, and its queue has timestamps.
        unsafe {
            device.cmd_reset_query_pool(commands, self.stamps, 0, 2);
            device.cmd_write_timestamp(commands, stage, self.stamps, 0);
            body();
            device.cmd_write_timestamp(commands, stage, self.stamps, 1);
        }
    }

    /// Runs what was recorded. A device without timestamps is timed on the host's clock.
    pub fn submit(&self) -> Result<Duration> {
        let started = Instant::now();
        self.context.submit()?;
        let Some(nanoseconds) = self.context.tick else { return Ok(started.elapsed()) };
        let (mut ticks, flags) = ([0u64; 2], vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT);
        // SAFETY: the submission wrote both.
        unsafe { self.context.device.get_query_pool_results(self.stamps, 0, &mut ticks, flags) }?;
        Ok(Duration::from_secs_f64(ticks[1].saturating_sub(ticks[0]) as f64 * f64::from(nanoseconds) / 1e9))
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        // SAFETY: every submission has been waited for.
        unsafe { self.context.device.destroy_query_pool(self.stamps, None) };
    }
}
