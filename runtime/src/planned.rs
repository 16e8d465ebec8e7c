//! From the planner's launches to a device's: which kernel each is, and which buffer each range lies in.

use quantloom_codecs::Routine;
use quantloom_codecs::plan::{self, Geometry, Limits, Plan, Range};

use crate::error::ensure;
use crate::{Argument, Buffer, Device, Evidence, Launch, Result};

/// A built-in kernel, as the planner sees it.
#[derive(Clone, Copy)]
pub(crate) struct Planned {
    pub routine: Routine,
    geometry: Geometry,
}

impl plan::Kernel for Planned {
    fn geometry(self) -> Geometry {
        self.geometry
    }
}

/// A call's buffers. Weights may have several, which hold their bytes one after another.
pub(crate) type Buffers<'a> = [(plan::Buffer, &'a Buffer)];

impl Device {
    pub(crate) fn planned(&self, routine: Routine) -> Result<Planned> {
        Ok(Planned { routine, geometry: self.geometry(routine)? })
    }

    /// What the planner has to keep to. Schedules already fit the shared memory.
    pub(crate) fn limits(&self) -> Limits {
        let info = self.info();
        Limits {
            processors: info.processors,
            max_groups: info.max_groups,
            max_buffer: info.max_buffer as u64,
            ends_long_loops: info.evidence == Evidence::DriverOnCpu,
            ..Limits::NONE
        }
    }

    /// The launches of `plan` on `buffers`, with a workspace of their own.
    pub(crate) fn bind(&self, plan: &Plan<Planned>, buffers: &Buffers) -> Result<Vec<Launch>> {
        let workspace = (plan.workspace_bytes > 0).then(|| self.allocate(plan.workspace_bytes as usize)).transpose()?;
        let mut buffers = buffers.to_vec();
        buffers.extend(workspace.as_ref().map(|workspace| (plan::Buffer::Workspace, workspace)));
        buffers.push((plan::Buffer::Status, self.status()?));
        let bind = |launch: &plan::Launch<Planned>| {
            let kernel = self.entry(launch.kernel.routine)?.kernel;
            let argument = |name| match launch.argument(name) {
                // Where it is not used, the planner lends it the output. WebGPU cannot write through two such bindings.
                plan::Argument::Buffer(_) if name == "status" => {
                    find(&buffers, Range { buffer: plan::Buffer::Status, start: 0, bytes: 4, alignment: 4 })
                }
                plan::Argument::Buffer(range) => find(&buffers, range),
                plan::Argument::Size(size) => Ok(Argument::Size(size as usize)),
                plan::Argument::U32(word) => Ok(Argument::U32(word)),
                plan::Argument::F32(value) => Ok(Argument::F32(value)),
            };
            let names = kernel.program.kernel.parameters().map(|parameter| parameter.name.unwrap_or_default());
            Ok(kernel.launch(launch.groups, names.map(argument).collect::<Result<Vec<_>>>()?)?.overlapping())
        };
        plan.launches.iter().map(bind).collect()
    }
}

/// The bytes of `range`, once their size and alignment have been checked.
fn find(buffers: &Buffers, Range { buffer: wanted, start, bytes, alignment }: Range) -> Result<Argument> {
    let what = match wanted {
        plan::Buffer::Weights => "the weights",
        plan::Buffer::Up => "up",
        plan::Buffer::Input => "the input",
        plan::Buffer::Ids => "the list of ids",
        plan::Buffer::Output => "the output",
        plan::Buffer::Status => "the status word",
        plan::Buffer::Workspace => "the workspace",
    };
    let mut parts = buffers.iter().filter(|(buffer, _)| *buffer == wanted).map(|(_, part)| part).peekable();
    let (mut part, mut start) = (parts.next().expect("a call has the buffers that its plan names"), start as usize);
    while let Some(next) = parts.next_if(|_| start >= part.len) {
        (part, start) = (next, start - part.len);
    }
    let end = start.saturating_add(bytes as usize);
    ensure!(end <= part.len, "{what} needs {end} bytes, and its buffer has {}", part.len);
    ensure!((part.start + start).is_multiple_of(alignment as usize), "{what} must be aligned to {alignment} bytes");
    part.slice(start, bytes as usize).map(Argument::Buffer)
}
