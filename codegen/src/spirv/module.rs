//! A module under construction: its types, constants and global variables.

use std::collections::HashMap;

use quantloom_dsl::ir::{Builtin, FunctionId, Kernel, MemoryId, Type};
use rspirv::dr::{Builder, Operand as Literal};
use rspirv::spirv::{self, BuiltIn, Capability, Decoration, StorageClass, Word};

use crate::interface::bindings;

pub type Built<T = Word> = Result<T, rspirv::dr::Error>;

/// An instruction's opcode, type and operands.
pub type Computation = (spirv::Op, Word, Vec<Word>);

pub struct Module<'a> {
    pub kernel: &'a Kernel,
    pub builder: Builder,
    /// The type of `U32`, `I32`, `Size` and pointers: in SPIR-V the instruction says what is signed.
    pub uint: Word,
    pub float: Word,
    pub boolean: Word,
    pub glsl: Word,
    pub constants: HashMap<(Word, u32), Word>,
    /// The values of those that are integers.
    pub numbers: HashMap<Word, u32>,
    /// What each open block has worked out, outermost first.
    pub computed: Vec<HashMap<Computation, Word>>,
    pub functions: HashMap<FunctionId, Word>,
    pub views: Views,
    pub inputs: HashMap<BuiltIn, Word>,
    /// The variables that the entry point has to list.
    pub interface: Vec<Word>,
    pub matrices: Option<Matrices>,
    /// What the DSL calls its values. The binary leaves these out, so that a rename does not change it.
    pub names: Vec<(Word, &'static str)>,
}

/// The variables through which memories are seen, made as they are needed.
pub struct Views {
    /// By memory, and whether the elements are pieces.
    pub variables: HashMap<(MemoryId, bool), Word>,
    /// The block type around an array of words, and around one of pieces.
    pub blocks: [Option<Word>; 2],
    pub bindings: Vec<MemoryId>,
    pub read_outputs: Vec<MemoryId>,
}

/// A module's matrix types, and their shape.
#[derive(Clone, Copy)]
pub struct Matrices {
    pub shape: [Word; 3],
    pub a: Word,
    pub b: Word,
    pub sums: Word,
}

impl<'a> Module<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let mut builder = Builder::new();
        builder.set_version(1, 3);
        builder.capability(Capability::Shader);
        builder.memory_model(spirv::AddressingModel::Logical, spirv::MemoryModel::GLSL450);
        Self {
            kernel,
            glsl: builder.ext_inst_import("GLSL.std.450"),
            uint: builder.type_int(32, 0),
            float: builder.type_float(32, None),
            boolean: builder.type_bool(),
            builder,
            constants: HashMap::new(),
            numbers: HashMap::new(),
            computed: Vec::new(),
            functions: HashMap::new(),
            views: Views {
                variables: HashMap::new(),
                blocks: [None; 2],
                bindings: bindings(kernel),
                read_outputs: kernel.read_outputs(),
            },
            inputs: HashMap::new(),
            interface: Vec::new(),
            matrices: None,
            names: Vec::new(),
        }
    }

    pub fn ty(&self, ty: Type) -> Word {
        match ty {
            Type::Bool => self.boolean,
            Type::F32 => self.float,
            _ => self.uint,
        }
    }

    pub fn constant(&mut self, ty: Word, bits: u32) -> Word {
        let (builder, boolean) = (&mut self.builder, self.boolean);
        let id = *self.constants.entry((ty, bits)).or_insert_with(|| match bits {
            _ if ty != boolean => builder.constant_bit32(ty, bits),
            0 => builder.constant_false(ty),
            _ => builder.constant_true(ty),
        });
        self.numbers.extend((ty == self.uint).then_some((id, bits)));
        id
    }

    pub fn number(&mut self, value: u32) -> Word {
        self.constant(self.uint, value)
    }

    /// A variable outside any function, even while one is open.
    pub fn global(&mut self, name: &str, class: StorageClass, ty: Word) -> Word {
        let (pointer, id) = (self.builder.type_pointer(None, class, ty), self.builder.id());
        let variable = rspirv::dr::Instruction::new(spirv::Op::Variable, Some(pointer), Some(id), vec![class.into()]);
        self.builder.insert_types_global_values(rspirv::dr::InsertPoint::End, variable);
        if !name.is_empty() {
            self.builder.name(id, name);
        }
        self.interface.extend((class == StorageClass::Input || self.matrices.is_some()).then_some(id));
        id
    }

    pub fn input(&mut self, meaning: BuiltIn, ty: Word) -> Built {
        let variable = self.inputs.get(&meaning).copied().unwrap_or_else(|| {
            let variable = self.global("", StorageClass::Input, ty);
            self.builder.decorate(variable, Decoration::BuiltIn, [meaning.into()]);
            self.inputs.insert(meaning, variable);
            variable
        });
        self.builder.load(ty, None, variable, None, [])
    }

    pub fn builtin(&mut self, builtin: Builtin) -> Built {
        let meaning = match builtin {
            Builtin::Thread | Builtin::FreshThread => BuiltIn::LocalInvocationId,
            Builtin::Group => BuiltIn::WorkgroupId,
            Builtin::Groups => BuiltIn::NumWorkgroups,
        };
        self.coordinate(meaning, 0)
    }

    pub fn coordinate(&mut self, meaning: BuiltIn, axis: u32) -> Built {
        let vector = self.builder.type_vector(self.uint, 3);
        let all = self.input(meaning, vector)?;
        self.builder.composite_extract(self.uint, None, all, [axis])
    }

    /// Loads the kernel's parameters from the push constants.
    pub fn push_constants(&mut self) -> Built<Vec<Word>> {
        let types: Vec<_> = self.kernel.parameters().map(|value| self.ty(value.ty)).collect();
        if types.is_empty() {
            return Ok(types);
        }
        let block = self.block(&types);
        let variable = self.global("parameters", StorageClass::PushConstant, block);
        let load = |(member, &ty)| {
            let (pointer, member) =
                (self.builder.type_pointer(None, StorageClass::PushConstant, ty), self.number(member));
            let place = self.builder.access_chain(pointer, None, variable, [member])?;
            self.builder.load(ty, None, place, None, [])
        };
        (0..).zip(&types).map(load).collect()
    }

    /// An interface block whose members are a word apart.
    pub fn block(&mut self, members: &[Word]) -> Word {
        let id = self.builder.id();
        self.builder.type_struct_id(Some(id), members.iter().copied());
        self.builder.decorate(id, Decoration::Block, []);
        for member in 0..members.len() as u32 {
            self.builder.member_decorate(id, member, Decoration::Offset, [Literal::LiteralBit32(4 * member)]);
        }
        id
    }
}
