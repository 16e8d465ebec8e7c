//! The SPIR-V writer: version 1.3, for Vulkan 1.1, with 32-bit types alone. Only a kernel with
//! cooperative matrices is version 1.6, under Vulkan's own memory model.
//!
//! Buffers are bound in order to set 0, and the kernel's tables after them. The push constants hold
//! a word for each parameter. A buffer's word is the byte at which it starts in its binding, which
//! itself starts on a multiple of 16. A pointer is such a byte offset.

mod function;
mod memory;
mod operator;
mod tiles;

use std::collections::HashMap;

use quantloom_dsl::ir::{Builtin, FunctionId, Kernel, StatementKind, Type};
use rspirv::binary::{Assemble, Disassemble};
use rspirv::dr::{Builder, Operand as Literal};
use rspirv::spirv::{self, BuiltIn, Capability, Decoration, ExecutionMode, StorageClass, Word};

/// The push constants that every Vulkan device has.
const MAX_PARAMETERS: usize = 32;

type Built<T = Word> = Result<T, rspirv::dr::Error>;

pub fn write(kernel: &Kernel, float_controls: bool) -> Result<Vec<u32>, String> {
    if kernel.parameters().count() > MAX_PARAMETERS {
        return Err(format!("it has more than {MAX_PARAMETERS} parameters"));
    }
    let mut module = Module::new(kernel);
    module.write(float_controls).map_err(|error| error.to_string())?;
    Ok(module.builder.module().assemble())
}

pub fn disassemble(words: &[u32]) -> Option<String> {
    Some(rspirv::dr::load_words(words).ok()?.disassemble() + "\n")
}

struct Module<'a> {
    kernel: &'a Kernel,
    builder: Builder,
    /// The type of `U32`, `I32`, `Size` and pointers: in SPIR-V the instruction says what is signed.
    uint: Word,
    float: Word,
    boolean: Word,
    glsl: Word,
    constants: HashMap<(Word, u32), Word>,
    /// The values of those that are integers.
    numbers: HashMap<Word, u32>,
    functions: HashMap<FunctionId, Word>,
    views: memory::Views,
    inputs: HashMap<BuiltIn, Word>,
    /// The variables that the entry point has to list.
    interface: Vec<Word>,
    matrices: Option<tiles::Matrices>,
}

impl<'a> Module<'a> {
    fn new(kernel: &'a Kernel) -> Self {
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
            functions: HashMap::new(),
            views: memory::Views::new(kernel),
            inputs: HashMap::new(),
            interface: Vec::new(),
            matrices: None,
        }
    }

    fn write(&mut self, extended: bool) -> Built<()> {
        if self.kernel.has(|kind| matches!(kind, StatementKind::SharedTiles(_))) {
            self.builder.set_version(1, 6);
            self.builder.memory_model(spirv::AddressingModel::Logical, spirv::MemoryModel::Vulkan);
            self.builder.extension("SPV_KHR_cooperative_matrix");
            use Capability::{CooperativeMatrixKHR, GroupNonUniform, Int8, VulkanMemoryModel};
            for capability in [CooperativeMatrixKHR, GroupNonUniform, Int8, VulkanMemoryModel] {
                self.builder.capability(capability);
            }
            self.matrices = Some(tiles::Matrices::declare(self));
        }
        for id in self.kernel.call_order() {
            let function = function::write(self, id)?;
            self.functions.insert(id, function);
        }
        let entry = self.functions[&self.kernel.entry];
        self.builder.entry_point(spirv::ExecutionModel::GLCompute, entry, &self.kernel.name, &self.interface);
        self.builder.execution_mode(entry, ExecutionMode::LocalSize, [self.kernel.threads, 1, 1]);
        if extended {
            self.builder.extension("SPV_KHR_float_controls");
            self.builder.extension("SPV_KHR_integer_dot_product");
            self.builder.capability(Capability::DotProduct);
            self.builder.capability(Capability::DotProductInput4x8BitPacked);
            self.builder.capability(Capability::RoundingModeRTE);
            self.builder.capability(Capability::SignedZeroInfNanPreserve);
            self.builder.execution_mode(entry, ExecutionMode::RoundingModeRTE, [32]);
            self.builder.execution_mode(entry, ExecutionMode::SignedZeroInfNanPreserve, [32]);
        }
        Ok(())
    }

    fn ty(&self, ty: Type) -> Word {
        match ty {
            Type::Bool => self.boolean,
            Type::F32 => self.float,
            _ => self.uint,
        }
    }

    fn constant(&mut self, ty: Word, bits: u32) -> Word {
        let (builder, boolean) = (&mut self.builder, self.boolean);
        let id = *self.constants.entry((ty, bits)).or_insert_with(|| match bits {
            _ if ty != boolean => builder.constant_bit32(ty, bits),
            0 => builder.constant_false(ty),
            _ => builder.constant_true(ty),
        });
        self.numbers.extend((ty == self.uint).then_some((id, bits)));
        id
    }

    fn number(&mut self, value: u32) -> Word {
        self.constant(self.uint, value)
    }

    /// A variable outside any function, even while one is open.
    fn global(&mut self, name: &str, class: StorageClass, ty: Word) -> Word {
        let (pointer, id) = (self.builder.type_pointer(None, class, ty), self.builder.id());
        let variable = rspirv::dr::Instruction::new(spirv::Op::Variable, Some(pointer), Some(id), vec![class.into()]);
        self.builder.insert_types_global_values(rspirv::dr::InsertPoint::End, variable);
        if !name.is_empty() {
            self.builder.name(id, name);
        }
        self.interface.extend((class == StorageClass::Input || self.matrices.is_some()).then_some(id));
        id
    }

    fn input(&mut self, meaning: BuiltIn, ty: Word) -> Built {
        let variable = self.inputs.get(&meaning).copied().unwrap_or_else(|| {
            let variable = self.global("", StorageClass::Input, ty);
            self.builder.decorate(variable, Decoration::BuiltIn, [meaning.into()]);
            self.inputs.insert(meaning, variable);
            variable
        });
        self.builder.load(ty, None, variable, None, [])
    }

    fn builtin(&mut self, builtin: Builtin) -> Built {
        let meaning = match builtin {
            Builtin::Thread | Builtin::FreshThread => BuiltIn::LocalInvocationId,
            Builtin::Group => BuiltIn::WorkgroupId,
            Builtin::Groups => BuiltIn::NumWorkgroups,
        };
        self.coordinate(meaning, 0)
    }

    fn coordinate(&mut self, meaning: BuiltIn, axis: u32) -> Built {
        let vector = self.builder.type_vector(self.uint, 3);
        let all = self.input(meaning, vector)?;
        self.builder.composite_extract(self.uint, None, all, [axis])
    }

    /// Loads the kernel's parameters from the push constants.
    fn push_constants(&mut self) -> Built<Vec<Word>> {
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
    fn block(&mut self, members: &[Word]) -> Word {
        let id = self.builder.id();
        self.builder.type_struct_id(Some(id), members.iter().copied());
        self.builder.decorate(id, Decoration::Block, []);
        for member in 0..members.len() as u32 {
            self.builder.member_decorate(id, member, Decoration::Offset, [Literal::LiteralBit32(4 * member)]);
        }
        id
    }
}
