//! A device, and the kernels that it has loaded.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use quantloom_codecs::plan::Geometry;
use quantloom_codecs::{Codec, Operation, Routine, Schedule};
use quantloom_codegen::{Loads, Program, Target, compile, lower};
use quantloom_dsl::Unit;
use quantloom_dsl::ir::Kernel;
use quantloom_oracle::Built;

use crate::backend::Backend;
use crate::backends::Interpreter;
use crate::error::ensure;
use crate::launch::DeviceId;
use crate::planned::Offered;
use crate::{Buffer, DeviceKind, Error, Info, Launch, Loaded, Result};

/// How to open a device. Fields may be added, so build it with `..Options::default()`.
#[derive(Clone, Debug)]
pub struct Options {
    /// Where passes of the gate are remembered. With none, every kernel is checked once a process.
    pub cache: Option<PathBuf>,
    /// How kernels may read block memory.
    pub loads: Loads,
    /// Compiles as an engine would with fast math on, where the device's compiler has such a flag.
    pub fast_math: bool,
    /// Runs Vulkan's baseline variant, or AVX2 on `cpu-jit`, even on a device that has more.
    pub baseline: bool,
    /// A limit on one buffer, if lower than the device's own.
    pub max_buffer: Option<usize>,
    /// Which GPU of `cuda`, `hip` or `vulkan`, as that driver numbers them. None is the first, or Vulkan's best.
    pub gpu: Option<usize>,
}

impl Default for Options {
    /// The cache is `$QUANTLOOM_CACHE`, or else `quantloom` in the user's cache folder.
    fn default() -> Self {
        let folder = |name, rest| {
            std::env::var_os(name).filter(|path| !path.is_empty()).map(|path| PathBuf::from(path).join(rest))
        };
        let cache = folder("QUANTLOOM_CACHE", "")
            .or_else(|| folder("XDG_CACHE_HOME", "quantloom"))
            .or_else(|| folder("LOCALAPPDATA", "quantloom"))
            .or_else(|| folder("HOME", ".cache/quantloom"));
        Self { cache, loads: Loads::default(), fast_math: false, baseline: false, max_buffer: None, gpu: None }
    }
}

/// A built-in kernel on a device.
#[derive(Clone)]
pub(crate) struct Entry {
    pub kernel: Loaded,
    pub schedule: Schedule,
    /// The gate's verdict, once it has given one.
    pub verdict: Arc<OnceLock<Result<()>>>,
}

/// An operation's optional kernels, or how its format contradicts itself.
type Optional = Result<Vec<Routine>>;

/// Somewhere that kernels run. It may move to another thread, and its buffers and weights may be shared among threads.
pub struct Device {
    pub(crate) kind: DeviceKind,
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) options: Options,
    pub(crate) id: DeviceId,
    info: Info,
    entries: RefCell<HashMap<Routine, Entry>>,
    /// Known for every kernel that the planner has weighed, whether or not it was then compiled.
    geometries: RefCell<HashMap<Routine, Geometry>>,
    /// The kernels that only make an operation faster, once its format has been found consistent.
    pub(crate) optional: RefCell<HashMap<(Operation, Codec), Optional>>,
    /// The kernels that failed the gate and are done without, with the reasons.
    pub(crate) passed_over: RefCell<Vec<(Routine, Error)>>,
    /// What the planner may choose from. It is forgotten whenever a kernel changes or fails.
    pub(crate) offered: RefCell<HashMap<(Operation, Codec), Arc<Offered>>>,
    status: OnceCell<Buffer>,
    spare_words: RefCell<Vec<Buffer>>,
    oracle: OnceCell<Box<Device>>,
}

impl Device {
    /// Opens a device with the default options.
    pub fn open(kind: DeviceKind) -> Result<Self> {
        Self::open_with(kind, Options::default())
    }

    /// Opens a device. If it is missing, the error says what to install.
    pub fn open_with(kind: DeviceKind, options: Options) -> Result<Self> {
        Ok(Self::new(kind, kind.open(&options)?, options))
    }

    /// The interpreter, running the IR that the passes make for `target`, under its schedules.
    #[doc(hidden)]
    pub fn interpret(target: Target, options: Options) -> Self {
        Self::new(DeviceKind::Cpu, Box::new(Interpreter(Some(target))), options)
    }

    pub(crate) fn new(kind: DeviceKind, backend: Box<dyn Backend>, options: Options) -> Self {
        let (id, mut info) = (DeviceId::default(), backend.info());
        info.max_buffer = info.max_buffer.min(options.max_buffer.unwrap_or(usize::MAX));
        Self {
            kind,
            backend,
            options,
            id,
            info,
            entries: RefCell::default(),
            geometries: RefCell::default(),
            optional: RefCell::default(),
            passed_over: RefCell::default(),
            offered: RefCell::default(),
            status: OnceCell::new(),
            spare_words: RefCell::default(),
            oracle: OnceCell::new(),
        }
    }

    /// Which device it is.
    pub fn kind(&self) -> DeviceKind {
        self.kind
    }

    /// What it is, and its limits.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// The interpreter that this device is checked against.
    pub fn oracle(&self) -> &Self {
        let open = || Box::new(Self::new(DeviceKind::Cpu, Box::new(Interpreter(None)), Options::default()));
        if self.info.target.is_none() { self } else { self.oracle.get_or_init(open) }
    }

    /// A buffer whose contents are not yet written.
    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        let limit = self.info.max_buffer;
        ensure!(len <= limit, "a buffer of {len} bytes is above {}'s limit of {limit}", self.kind);
        let _turn = self.id.lock();
        Ok(Buffer { device: self.id.clone(), allocation: self.backend.allocate(len.max(1))?, start: 0, len })
    }

    /// A buffer that holds `bytes`.
    pub fn buffer(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(bytes.len())?;
        buffer.write(bytes).map(|()| buffer)
    }

    /// Runs launches in order, and waits for them.
    pub fn run(&self, launches: &[Launch]) -> Result<()> {
        self.check_launches(launches)?;
        let _turn = self.id.lock();
        self.backend.run(launches)
    }

    pub(crate) fn check_launches(&self, launches: &[Launch]) -> Result<()> {
        for Launch { kernel, groups, .. } in launches {
            let (name, limit) = (&kernel.program.kernel.name, self.info.max_groups);
            ensure!(kernel.device == self.id, "{name} was loaded on another device");
            ensure!(*groups <= limit, "{name} is launched with {groups} workgroups, and the limit is {limit}");
        }
        Ok(())
    }

    /// The word in which kernels record an id that is out of range.
    pub(crate) fn status(&self) -> Result<&Buffer> {
        if let Some(status) = self.status.get() {
            return Ok(status);
        }
        let status = self.buffer(&[0; 4])?;
        Ok(self.status.get_or_init(|| status))
    }

    /// What to bind to the parameter at that `place`, if the kernel will not touch it.
    pub(crate) fn spare_word(&self, place: usize) -> Result<Buffer> {
        let mut words = self.spare_words.borrow_mut();
        while words.len() <= place {
            words.push(self.buffer(&[0; 4])?);
        }
        Ok(words[place].clone())
    }

    /// Reads and clears the status word: zero, or what kind of id has been out of range. After a layer, the bits above
    /// the lowest two are the position of its first bad id.
    pub fn take_status(&self) -> Result<u32> {
        let status = self.status()?;
        let word = status.read()?.try_into().expect("it has four bytes");
        status.write(&[0; 4]).map(|()| u32::from_le_bytes(word))
    }

    /// What this device would run for `unit`.
    #[doc(hidden)]
    pub fn compile(&self, unit: &Unit) -> Result<Program> {
        let loads = self.options.loads;
        Ok(match self.info.target {
            None => Program { target: Target::Cuda, kernel: unit.kernel.clone(), files: Vec::new() },
            // The interpreter needs no source.
            Some(target) if self.kind == DeviceKind::Cpu => {
                Program { target, kernel: lower(unit.kernel.clone(), target, loads)?, files: Vec::new() }
            }
            Some(target) => compile(unit, target, loads)?,
        })
    }

    /// Compiles `units` on all cores, so that loading them later is quick. Errors wait for that load.
    #[doc(hidden)]
    pub fn prepare(&self, units: impl IntoIterator<Item = Unit>) {
        self.backend.prepare(&units.into_iter().filter_map(|unit| self.compile(&unit).ok()).collect::<Vec<_>>());
    }

    /// Loads a kernel of the caller's own. It passes no gate: see [`Device::check_kernel`].
    pub fn load(&self, kernel: &Kernel) -> Result<Loaded> {
        let (folder, stem) = ("custom".to_owned(), kernel.name.clone());
        self.load_program(self.compile(&Unit { kernel: kernel.clone(), folder, stem, decoder: None, library: None })?)
    }

    fn load_program(&self, program: Program) -> Result<Loaded> {
        let _turn = self.id.lock();
        Ok(Loaded {
            device: self.id.clone(),
            pipeline: self.backend.load(&program)?.into(),
            program: Arc::new(program),
        })
    }

    /// Makes `program`, built under `schedule`, this device's kernel for `routine`. It has to pass
    /// the gate like any other.
    #[doc(hidden)]
    pub fn install(&self, routine: Routine, schedule: Schedule, program: Program) -> Result<()> {
        let geometry = schedule.geometry(routine, &self.info.machine, program.kernel.shared_layout().1);
        let entry = Entry { kernel: self.load_program(program)?, schedule, verdict: Arc::default() };
        self.entries.borrow_mut().insert(routine, entry);
        self.geometries.borrow_mut().insert(routine, geometry);
        self.passed_over.borrow_mut().retain(|(known, _)| *known != routine);
        self.offered.take();
        Ok(())
    }

    /// How a built-in kernel shares out its work here.
    pub(crate) fn geometry(&self, routine: Routine) -> Result<Geometry> {
        if !self.geometries.borrow().contains_key(&routine) {
            self.geometries.borrow_mut().insert(routine, Built::new(routine, &self.info.machine)?.geometry);
        }
        Ok(self.geometries.borrow()[&routine])
    }

    /// A built-in kernel, whether or not it has passed.
    pub(crate) fn entry(&self, routine: Routine) -> Result<Entry> {
        if !self.entries.borrow().contains_key(&routine) {
            let (unit, schedule) = routine.build_for(&self.info.machine)?;
            self.install(routine, schedule, self.compile(&unit)?)?;
        }
        Ok(self.entries.borrow()[&routine].clone())
    }
}
