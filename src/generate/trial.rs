//! The inputs on which a user's own kernel is self-tested, and the interpreter's answer to them.

use quantloom_dsl::ir::{Kernel, Type};
use quantloom_oracle::interpreter::{self, Bound, Store};
use quantloom_oracle::trials::{Answers, FILLER, Fill, OwnArgument, Random, own_hash};

use super::Error;
use crate::{Codec, Target};

/// The most bytes in a trial's buffers. They are written out in the generated source.
const MAX_BYTES: usize = 4 << 20;
const MAX_NAME_BYTES: usize = 100;
/// Each buffer starts on a multiple of this, with at least as many spare bytes on both sides.
const SPACING: usize = 16;

/// One launch of a kernel of your own, which the generated self-test repeats on the device.
///
/// Give each of the kernel's parameters an argument, by name. The answer is what the interpreter leaves in the buffers.
///
/// ```
/// let trial = quantloom::Trial::new("three values", 1)
///     .floats("input", [1.0, -2.0, 0.5])
///     .floats("output", [9.0; 3])
///     .u32("count", 3);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Trial {
    name: String,
    groups: u32,
    arguments: Vec<(String, Given)>,
}

#[derive(Clone, Debug)]
enum Given {
    Bytes(Vec<u8>),
    Floats(Vec<f32>),
    Blocks(Box<Codec>, usize),
    Scalar(Type, u64),
}

/// A trial as a launcher holds it.
pub(super) struct Answered {
    pub name: String,
    pub groups: u32,
    /// All of its buffers, before the launch.
    pub memory: Vec<u8>,
    /// In the order of the kernel's parameters.
    pub arguments: Vec<OwnArgument>,
    pub hash: u64,
}

impl Trial {
    /// A launch of `groups` workgroups. A failure is reported by `name`, which is one line of up to 100 bytes.
    pub fn new(name: &str, groups: u32) -> Self {
        Self { name: name.to_owned(), groups, arguments: Vec::new() }
    }

    /// A buffer, as it is before the launch. An output is compared byte for byte.
    pub fn bytes(self, parameter: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.with(parameter, Given::Bytes(contents.into()))
    }

    /// A buffer of floats, as it is before the launch. In an output, any NaN equals any other.
    pub fn floats(self, parameter: &str, contents: impl Into<Vec<f32>>) -> Self {
        self.with(parameter, Given::Floats(contents.into()))
    }

    /// A buffer of `count` random blocks, whose weights are finite and near 1. They are the same in every run.
    pub fn blocks(self, parameter: &str, codec: &Codec, count: usize) -> Self {
        self.with(parameter, Given::Blocks(Box::new(*codec), count))
    }

    /// A `u32`.
    pub fn u32(self, parameter: &str, value: u32) -> Self {
        self.with(parameter, Given::Scalar(Type::U32, value.into()))
    }

    /// An `i32`.
    pub fn i32(self, parameter: &str, value: i32) -> Self {
        self.with(parameter, Given::Scalar(Type::I32, value.cast_unsigned().into()))
    }

    /// An `f32`.
    pub fn f32(self, parameter: &str, value: f32) -> Self {
        self.with(parameter, Given::Scalar(Type::F32, value.to_bits().into()))
    }

    /// A `usize`. It keeps to 32 bits, as Vulkan and WebGPU do.
    pub fn usize(self, parameter: &str, value: u32) -> Self {
        self.with(parameter, Given::Scalar(Type::Size, value.into()))
    }

    fn with(mut self, parameter: &str, given: Given) -> Self {
        self.arguments.push((parameter.to_owned(), given));
        self
    }

    /// Runs it on the interpreter, with `kernel` as it was built for `target`.
    pub(super) fn answer(&self, kernel: &Kernel, target: Target) -> Result<Answered, Error> {
        self.run(kernel, target).map_err(|cause| Error::Trial {
            kernel: kernel.name.clone(),
            trial: self.name.clone(),
            cause,
        })
    }

    fn run(&self, kernel: &Kernel, target: Target) -> Result<Answered, String> {
        let (name, groups, most) = (self.name.clone(), self.groups, target.facts().max_groups);
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(format!("its name must be one line of 1 to {MAX_NAME_BYTES} bytes"));
        }
        if !(1..=most).contains(&groups) {
            return Err(format!("it has {groups} workgroups, and {target} takes 1 to {most}"));
        }
        let (memory, arguments) = self.lay_out(kernel)?;
        let bind = |&OwnArgument { bits, bytes, .. }: &OwnArgument| match bytes {
            0 => Bound::Scalar(bits),
            _ => Bound::Buffer { store: 0, range: bits as usize..(bits + bytes) as usize },
        };
        let (bound, mut store) = (Vec::from_iter(arguments.iter().map(bind)), Store::holding(&memory));
        interpreter::run(kernel, groups, &bound, &mut [&mut store], None).map_err(|trap| trap.to_string())?;
        let hash = own_hash(store.bytes(), &arguments);
        if hash == own_hash(&memory, &arguments) {
            return Err("it changes no output, so a kernel that did nothing would pass".into());
        }
        Ok(Answered { name, groups, memory, arguments, hash })
    }

    /// Its memory, and an argument for each of `kernel`'s parameters.
    fn lay_out(&self, kernel: &Kernel) -> Result<(Vec<u8>, Vec<OwnArgument>), String> {
        let parameters: Vec<_> = kernel
            .parameters()
            .map(|value| (value.name.unwrap_or_default().trim_start_matches("r#"), value.ty))
            .collect();
        if let Some((unknown, _)) =
            self.arguments.iter().find(|(name, _)| parameters.iter().all(|(own, _)| own != name))
        {
            return Err(format!("the kernel has no parameter {unknown:?}"));
        }
        let (mut memory, mut arguments, mut room) = (vec![FILLER; SPACING], Vec::new(), MAX_BYTES);
        for (name, ty) in parameters {
            let named: Vec<_> = self.arguments.iter().filter(|(given, _)| given == name).collect();
            let [(_, given)] = named[..] else {
                return Err(format!("`{name}` has {} arguments, and takes one", named.len()));
            };
            let too_large = || format!("with `{name}`, its buffers pass the limit of {MAX_BYTES} bytes");
            let contents = match (given, ty) {
                (&Given::Scalar(given, bits), _) if given == ty => {
                    arguments.push(OwnArgument { bits, bytes: 0, holds_floats: false });
                    continue;
                }
                (Given::Bytes(bytes), Type::Pointer(_)) => bytes.clone(),
                (Given::Floats(values), Type::Pointer(_)) => {
                    values.iter().flat_map(|value| value.to_le_bytes()).collect()
                }
                (&Given::Blocks(ref codec, count), Type::Pointer(_))
                    if count <= room / codec.sample_bytes().max(1) as usize =>
                {
                    tame_blocks(**codec, count, arguments.len() as u32).map_err(|error| error.to_string())?
                }
                (Given::Blocks(..), Type::Pointer(_)) => return Err(too_large()),
                _ => return Err(format!("`{name}` takes {}", describe(ty))),
            };
            if contents.is_empty() {
                return Err(format!("`{name}` is empty, and a device cannot bind that"));
            }
            room = room.checked_sub(contents.len()).ok_or_else(too_large)?;
            let holds_floats = matches!(given, Given::Floats(_));
            arguments.push(OwnArgument { bits: memory.len() as u64, bytes: contents.len() as u64, holds_floats });
            memory.extend(contents);
            memory.resize(memory.len().next_multiple_of(SPACING) + SPACING, FILLER);
        }
        Ok((memory, arguments))
    }
}

fn tame_blocks(codec: Codec, count: usize, seed: u32) -> Result<Vec<u8>, quantloom_oracle::Error> {
    codec.validate()?;
    Ok(Answers::new(0).tame(codec)?.blocks(Fill::Tame, count as u64, &mut Random::new(seed)))
}

fn describe(ty: Type) -> &'static str {
    match ty {
        Type::Pointer(_) => "a buffer",
        Type::Size => "a usize",
        Type::F32 => "an f32",
        Type::I32 => "an i32",
        Type::U32 | Type::Bool => "a u32",
    }
}
