//! Buffers, loaded kernels, and launches of one on the other.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use quantloom_codegen::Program;
use quantloom_dsl::ir::Type;

use crate::Result;
use crate::backend::Allocation;
use crate::error::ensure;

/// Tells apart the devices of one process. It is also a lock, as a device's buffers may be on other threads.
#[derive(Clone, Default)]
pub(crate) struct DeviceId(Arc<Mutex<()>>);

impl DeviceId {
    pub fn lock(&self) -> MutexGuard<'_, ()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartialEq for DeviceId {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// A range of device memory. Clones and slices share it.
#[derive(Clone)]
pub struct Buffer {
    pub(crate) device: DeviceId,
    pub(crate) allocation: Arc<dyn Allocation>,
    pub(crate) start: usize,
    pub(crate) len: usize,
}

impl Buffer {
    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The `len` bytes from `start`.
    pub fn slice(&self, start: usize, len: usize) -> Result<Self> {
        let fits = start.checked_add(len).is_some_and(|end| end <= self.len);
        ensure!(fits, "{len} bytes from byte {start} do not fit a buffer of {}", self.len);
        Ok(Self { start: self.start + start, len, ..self.clone() })
    }

    /// Copies `bytes` to its start.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let _turn = self.device.lock();
        self.allocation.write(self.slice(0, bytes.len())?.start, bytes)
    }

    /// Copies it to the host.
    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        ensure!(bytes.try_reserve_exact(self.len).is_ok(), "the host has no memory for {} bytes", self.len);
        bytes.resize(self.len, 0);
        let _turn = self.device.lock();
        self.allocation.read(self.start, &mut bytes).map(|()| bytes)
    }

    /// The back end's own allocation.
    pub(crate) fn allocation<T: Allocation>(&self) -> &T {
        (&*self.allocation as &dyn Any).downcast_ref().expect("a launch holds its own device's buffers")
    }
}

/// A kernel's argument.
#[derive(Clone)]
#[non_exhaustive]
pub enum Argument {
    /// For `Bytes` or an `Array`.
    Buffer(Buffer),
    /// For a `u32`.
    U32(u32),
    /// For an `i32`.
    I32(i32),
    /// For an `f32`.
    F32(f32),
    /// For a `usize`.
    Size(usize),
}

impl Argument {
    /// A scalar's bits, zero-extended, or a buffer's start in its allocation.
    pub(crate) fn bits(&self) -> u64 {
        match *self {
            Self::Buffer(ref buffer) => buffer.start as u64,
            Self::U32(value) => value.into(),
            Self::I32(value) => value.cast_unsigned().into(),
            Self::F32(value) => value.to_bits().into(),
            Self::Size(value) => value as u64,
        }
    }
}

macro_rules! arguments {
    ($($ty:ty => $variant:ident),*) => {$(
        impl From<$ty> for Argument {
            fn from(value: $ty) -> Self {
                Self::$variant(value)
            }
        }
    )*};
}
arguments!(Buffer => Buffer, u32 => U32, i32 => I32, f32 => F32, usize => Size);

impl From<&Buffer> for Argument {
    fn from(buffer: &Buffer) -> Self {
        Self::Buffer(buffer.clone())
    }
}

/// A kernel that a device has compiled.
#[derive(Clone)]
pub struct Loaded {
    pub(crate) device: DeviceId,
    pub(crate) program: Arc<Program>,
    pub(crate) pipeline: Arc<dyn Any + Send + Sync>,
}

impl Loaded {
    /// A launch of `groups` workgroups, with an argument for each parameter in order.
    pub fn launch(&self, groups: u32, arguments: impl Into<Vec<Argument>>) -> Result<Launch> {
        let (kernel, arguments) = (&self.program.kernel, arguments.into());
        let wanted = kernel.parameters().count();
        ensure!(arguments.len() == wanted, "{} takes {wanted} arguments, not {}", kernel.name, arguments.len());
        ensure!(groups > 0, "{} is launched with no workgroups", kernel.name);
        for (parameter, argument) in kernel.parameters().zip(&arguments) {
            let fits = match (parameter.ty, argument) {
                (Type::Pointer(_), Argument::Buffer(buffer)) => buffer.device == self.device,
                (Type::U32, Argument::U32(_)) | (Type::I32, Argument::I32(_)) => true,
                (Type::F32, Argument::F32(_)) | (Type::Size, Argument::Size(_)) => true,
                _ => false,
            };
            let name = parameter.name.unwrap_or_default();
            ensure!(fits, "the argument for `{name}` of {} has another type, or is on another device", kernel.name);
        }
        Ok(Launch { kernel: self.clone(), groups, arguments, overlaps: false, writes_weights: false })
    }

    /// The back end's own pipeline.
    pub(crate) fn pipeline<T: Any>(&self) -> &T {
        self.pipeline.downcast_ref().expect("a launch holds its own device's kernel")
    }
}

/// A kernel with its arguments, ready to run.
#[derive(Clone)]
pub struct Launch {
    pub(crate) kernel: Loaded,
    pub(crate) groups: u32,
    pub(crate) arguments: Vec<Argument>,
    /// Whether it may start before the previous launch ends, because it waits for that itself.
    pub(crate) overlaps: bool,
    /// Whether it encodes rows. Other kernels read their weights without waiting, so they may not overlap it.
    pub(crate) writes_weights: bool,
}

impl Launch {
    pub(crate) fn overlapping(self) -> Self {
        Self { overlaps: true, ..self }
    }

    /// Its arguments for a device whose buffers are plain pointers. On a little-endian host, a 32-bit parameter reads
    /// the low half of its word.
    pub(crate) fn words<T: Allocation>(&self, address: impl Fn(&T) -> u64) -> Vec<u64> {
        let word = |argument: &Argument| match argument {
            Argument::Buffer(buffer) => address(buffer.allocation()) + argument.bits(),
            scalar => scalar.bits(),
        };
        self.arguments.iter().map(word).collect()
    }

    /// Its buffers, in order.
    pub(crate) fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.arguments
            .iter()
            .filter_map(|argument| if let Argument::Buffer(buffer) = argument { Some(buffer) } else { None })
    }
}
