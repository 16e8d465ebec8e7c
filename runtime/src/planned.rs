//! From the planner's launches to a device's: which kernel each is, and which buffer each range lies in.

use std::sync::Arc;

use quantloom_codecs::plan::{self, Geometry, Limits, Plan, Products, Range};
use quantloom_codecs::{Codec, Operation, Routine};

use crate::error::ensure;
use crate::{Argument, Buffer, Device, DeviceKind, Evidence, Launch, Result};

/// A built-in kernel, as the planner sees it.
#[derive(Clone, Copy)]
pub(crate) struct Planned {
    pub routine: Routine,
    geometry: Geometry,
}

impl plan::Kernel for Planned {
    fn is(self, other: Self) -> bool {
        self.routine == other.routine
    }

    fn geometry(self) -> Geometry {
        self.geometry
    }
}

/// One format's kernels for a product.
pub(crate) struct Offered {
    codec: Codec,
    quantise: Option<Planned>,
    matvec: Planned,
    sort: Option<Planned>,
    tiles: Vec<Planned>,
}

impl Offered {
    pub fn products(&self) -> Products<'_, Planned> {
        self.codec.products(self.quantise, self.matvec, self.sort, &self.tiles)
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
            spreads_tiles: self.kind == DeviceKind::Cuda,
            ..Limits::NONE
        }
    }

    /// Plans a call on the fastest kernels of `operation` for each of `codecs` that pass the gate. Only those that
    /// the plan takes are compiled.
    pub(crate) fn plan_admitted(
        &self,
        operation: Operation,
        codecs: &[Codec],
        plan: impl Fn(&[Products<Planned>]) -> Result<Plan<Planned>, plan::Error>,
    ) -> Result<Plan<Planned>> {
        loop {
            let offered = codecs.iter().map(|&codec| self.offered(operation, codec)).collect::<Result<Vec<_>>>()?;
            let plan = plan(&offered.iter().map(|offered| offered.products()).collect::<Vec<_>>())?;
            let verdicts = plan.launches.iter().map(|launch| self.offers(launch.kernel.routine));
            if verdicts.collect::<Result<Vec<_>>>()?.into_iter().all(|is_offered| is_offered) {
                return Ok(plan);
            }
        }
    }

    /// The kernels of a product that have not failed the gate so far.
    pub(crate) fn offered(&self, operation: Operation, codec: Codec) -> Result<Arc<Offered>> {
        if let Some(known) = self.offered.borrow().get(&(operation, codec)) {
            return Ok(known.clone());
        }
        let (required, optional) = (Routine::required(operation, codec)?, self.optional_routines(operation, codec)?);
        let unless_failed = |&routine: &Routine| (!self.passes_over(routine)).then(|| self.planned(routine));
        let offered = Arc::new(Offered {
            codec,
            quantise: unless_failed(&required[0]).transpose()?,
            matvec: self.planned(required[1])?,
            sort: optional.first().and_then(unless_failed).transpose()?,
            tiles: optional.iter().skip(1).filter_map(unless_failed).collect::<Result<_>>()?,
        });
        self.offered.borrow_mut().insert((operation, codec), offered.clone());
        Ok(offered)
    }

    /// The launches of `plan` on `buffers`, with a workspace of their own. Each piece of that is a buffer, so that only the
    /// pieces have to be within the device's limit.
    pub(crate) fn bind(&self, plan: &Plan<Planned>, buffers: &Buffers) -> Result<Vec<Launch>> {
        self.bind_in(plan, buffers, &mut |bytes| self.allocate(bytes))
    }

    /// The same, with each piece from `allocate`.
    pub(crate) fn bind_in(
        &self,
        plan: &Plan<Planned>,
        buffers: &Buffers,
        allocate: &mut dyn FnMut(usize) -> Result<Buffer>,
    ) -> Result<Vec<Launch>> {
        let pieces = plan.workspace.iter().map(|&bytes| allocate(bytes as usize)?.slice(0, bytes as usize));
        let (workspace, mut buffers) = (pieces.collect::<Result<Vec<_>>>()?, buffers.to_vec());
        buffers.extend(workspace.iter().map(|piece| (plan::Buffer::Workspace, piece)));
        buffers.push((plan::Buffer::Status, self.status()?));
        let bind = |launch: &plan::Launch<Planned>| {
            let kernel = self.entry(launch.kernel.routine)?.kernel;
            let argument = |(place, name)| match launch.argument(name) {
                // WebGPU cannot write through two bindings of one range, so each has a word of its own.
                plan::Argument::Buffer(range) if range.is_stand_in => self.spare_word(place).map(Argument::Buffer),
                plan::Argument::Buffer(range) => find(&buffers, range),
                plan::Argument::Size(size) => Ok(Argument::Size(size as usize)),
                plan::Argument::U32(word) => Ok(Argument::U32(word)),
                plan::Argument::F32(value) => Ok(Argument::F32(value)),
            };
            let names = kernel.program.kernel.parameters().map(|parameter| parameter.name.unwrap_or_default());
            let bound = kernel.launch(launch.groups, names.enumerate().map(argument).collect::<Result<Vec<_>>>()?)?;
            Ok(Launch { writes_weights: matches!(launch.kernel.routine, Routine::Encode(_)), ..bound.overlapping() })
        };
        plan.launches.iter().map(bind).collect()
    }
}

/// The bytes of `range`, once their size and alignment have been checked.
fn find(buffers: &Buffers, Range { buffer: wanted, start, bytes, alignment, .. }: Range) -> Result<Argument> {
    let what = match wanted {
        plan::Buffer::Weights(_) => "the weights",
        plan::Buffer::Side(..) => "a side tensor",
        plan::Buffer::Scale(_) => "the scale",
        plan::Buffer::Bias(_) => "the bias",
        plan::Buffer::Input => "the input",
        plan::Buffer::Ids => "the list of ids",
        plan::Buffer::Residual => "the residual",
        plan::Buffer::Output(_) => "the output",
        plan::Buffer::Status => "the status word",
        plan::Buffer::Workspace => "the workspace",
    };
    let mut parts = buffers.iter().filter(|(buffer, _)| *buffer == wanted).map(|(_, part)| part).peekable();
    ensure!(
        !matches!(wanted, plan::Buffer::Side(..)) || parts.peek().is_some(),
        "the format has side tensors: give them with `Weights::with_sides`"
    );
    let (mut part, mut start) = (parts.next().expect("a call has the buffers that its plan names"), start as usize);
    while let Some(next) = parts.next_if(|_| start >= part.len) {
        (part, start) = (next, start - part.len);
    }
    let end = start.saturating_add(bytes as usize);
    ensure!(end <= part.len, "{what} needs {end} bytes, and its buffer has {}", part.len);
    ensure!((part.start + start).is_multiple_of(alignment as usize), "{what} must be aligned to {alignment} bytes");
    part.slice(start, bytes as usize).map(Argument::Buffer)
}
