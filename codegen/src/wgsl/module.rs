//! A naga module under construction: its types, its memories and the uniform.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU32;

use naga::{AddressSpace, ArraySize, GlobalVariable, Handle, Scalar, Span, StorageAccess, TypeInner};
use quantloom_dsl::ir::{FunctionId, Kernel, MemoryId, PIECE, Space, StatementKind, Type, Width};

use crate::interface::{bindings, pointee};

pub struct Module<'a> {
    pub kernel: &'a Kernel,
    pub naga: naga::Module,
    /// The uniform.
    pub parameters: Handle<naga::GlobalVariable>,
    /// Every memory but the local ones.
    pub globals: Globals,
    pub functions: HashMap<FunctionId, Handle<naga::Function>>,
    /// The functions that hold a float operation, by name.
    pub float_operations: HashMap<&'static str, Handle<naga::Function>>,
}

impl<'a> Module<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let mut naga = naga::Module::default();
        let globals = declare_globals(&mut naga, kernel);
        let parameters = declare_parameters(&mut naga, kernel);
        Self { kernel, naga, parameters, globals, functions: HashMap::new(), float_operations: HashMap::new() }
    }
}

/// How a type is held.
pub fn scalar(ty: Type) -> Scalar {
    match ty {
        Type::Bool => Scalar::BOOL,
        Type::I32 => Scalar::I32,
        _ => Scalar::U32,
    }
}

pub fn intern(module: &mut naga::Module, inner: TypeInner) -> Handle<naga::Type> {
    module.types.insert(naga::Type { name: None, inner }, Span::UNDEFINED)
}

/// What a memory is an array of.
#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Word,
    AtomicWord,
    /// Only for shared memory. A binding has one type, and a buffer need not end on a whole piece.
    Piece,
}

impl Element {
    fn bytes(self) -> u32 {
        if self == Self::Piece { PIECE } else { 4 }
    }

    /// How many a memory has, unless it is bound. WGSL has no empty array.
    pub fn count(self, space: &Space) -> Option<NonZeroU32> {
        let (Space::Shared(words) | Space::Local(words)) = *space else { return None };
        NonZeroU32::new(words.div_ceil(self.bytes() / 4).max(1))
    }

    pub fn ty(self, module: &mut naga::Module) -> Handle<naga::Type> {
        let inner = match self {
            Self::Word => TypeInner::Scalar(Scalar::U32),
            Self::AtomicWord => TypeInner::Atomic(Scalar::U32),
            Self::Piece => TypeInner::Vector { size: naga::VectorSize::Quad, scalar: Scalar::U32 },
        };
        intern(module, inner)
    }

    pub fn array(self, module: &mut naga::Module, space: &Space) -> Handle<naga::Type> {
        let (base, size) = (self.ty(module), self.count(space).map_or(ArraySize::Dynamic, ArraySize::Constant));
        intern(module, TypeInner::Array { base, size, stride: self.bytes() })
    }
}

type Globals = HashMap<MemoryId, (Handle<GlobalVariable>, Element)>;

/// The outputs whose words are not atomic, which lets a driver widen their stores: those that are
/// copied to, and never written in parts of a word. In any other, threads may share a word.
fn bulk_outputs(kernel: &Kernel) -> HashSet<Type> {
    let (mut copied, mut shared) = (HashSet::new(), HashSet::new());
    for id in kernel.call_order() {
        let function = &kernel.functions[id.0];
        function.body.walk(&mut |statement| match statement.kind {
            StatementKind::Copy { to, .. } => copied.extend([function.type_of(to)]),
            StatementKind::Store { width: Width::Byte | Width::Half, pointer, .. } => {
                shared.extend([function.type_of(pointer)])
            }
            _ => {}
        });
    }
    &copied - &shared
}

fn declare(
    module: &mut naga::Module,
    name: &str,
    space: AddressSpace,
    binding: Option<usize>,
    ty: Handle<naga::Type>,
) -> Handle<GlobalVariable> {
    let binding = binding.map(|binding| naga::ResourceBinding { group: 0, binding: binding as u32 });
    let memory_decorations = naga::MemoryDecorations::empty();
    let variable = GlobalVariable { name: Some(name.into()), space, binding, ty, init: None, memory_decorations };
    module.global_variables.append(variable, Span::UNDEFINED)
}

/// Declares the buffers, the tables and the shared memories. Inputs are read-only, so that one
/// buffer can be several of them, and so that WGSL takes what is read there for uniform.
fn declare_globals(module: &mut naga::Module, kernel: &Kernel) -> Globals {
    let (bulk, in_words) = (bulk_outputs(kernel), written_in_words(kernel));
    let bound = bindings(kernel).into_iter().enumerate().map(|(binding, id)| (id, Some(binding)));
    let shared = kernel.shared_layout().0.into_iter().map(|(id, _)| (id, None));
    let declare = |(id, binding): (MemoryId, _)| {
        let memory = &kernel.memories[id.0];
        let space = match memory.space {
            Space::Shared(_) => AddressSpace::WorkGroup,
            Space::Output => AddressSpace::Storage { access: StorageAccess::LOAD | StorageAccess::STORE },
            _ => AddressSpace::Storage { access: StorageAccess::LOAD },
        };
        let element = match memory.space {
            Space::Shared(_) if !in_words.contains(&id) => Element::Piece,
            Space::Output if !bulk.contains(&Type::Pointer(id)) => Element::AtomicWord,
            _ => Element::Word,
        };
        let ty = element.array(module, &memory.space);
        (id, (declare(module, memory.name, space, binding, ty), element))
    };
    bound.chain(shared).map(declare).collect()
}

fn declare_parameters(module: &mut naga::Module, kernel: &Kernel) -> Handle<GlobalVariable> {
    let words = kernel.parameters().map(|value| (value.name, value.ty)).chain([(Some("zero"), Type::U32)]);
    let member = |((name, ty), index): ((Option<&str>, _), u32)| {
        let ty = intern(module, TypeInner::Scalar(scalar(ty)));
        naga::StructMember { name: name.map(Into::into), ty, binding: None, offset: 4 * index }
    };
    let members: Vec<_> = words.zip(0..).map(member).collect();
    let inner = TypeInner::Struct { span: 4 * members.len() as u32, members };
    let ty = module.types.insert(naga::Type { name: Some("Parameters".into()), inner }, Span::UNDEFINED);
    declare(module, "parameters", AddressSpace::Uniform, Some(bindings(kernel).len()), ty)
}

/// The memories to which anything less than a piece is written. Shared memory is then held as words
/// and not as vectors: a driver may store one component of a vector by rewriting all four.
fn written_in_words(kernel: &Kernel) -> HashSet<MemoryId> {
    let mut written = HashSet::new();
    for id in kernel.call_order() {
        let function = &kernel.functions[id.0];
        function.body.walk(&mut |statement| {
            if let StatementKind::Store { pointer: to, .. } | StatementKind::Copy { to, bytes: ..PIECE, .. } =
                statement.kind
            {
                written.extend(pointee(function.type_of(to)));
            }
        });
    }
    written
}
