//! LLVM's instructions, on scalars and vectors alike. None carries a fast-math flag.

use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::types::{BasicType, BasicTypeEnum, VectorType};
use inkwell::values::{BasicValue, BasicValueEnum, FunctionValue, InstructionOpcode, InstructionValue};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};

/// A value of LLVM's.
pub type Raw<'c> = BasicValueEnum<'c>;
/// A type of LLVM's.
pub type RawType<'c> = BasicTypeEnum<'c>;

pub struct Instructions<'c> {
    pub context: &'c Context,
    pub module: Module<'c>,
    pub function: FunctionValue<'c>,
    builder: Builder<'c>,
    /// Open at the first block, where allocations go.
    frame: Builder<'c>,
}

fn built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("the builder is open, and the operands' types fit")
}

/// The number of elements, unless it is a scalar.
pub fn length(value: Raw) -> Option<u32> {
    value.is_vector_value().then(|| value.into_vector_value().get_type().get_size())
}

/// `element`, or a vector of it.
pub fn shaped(element: RawType, length: Option<u32>) -> RawType {
    match (element, length) {
        (RawType::IntType(ty), Some(length)) => ty.vec_type(length).into(),
        (RawType::FloatType(ty), Some(length)) => ty.vec_type(length).into(),
        _ => element,
    }
}

/// A type as it is spelt in the name of an intrinsic.
fn mangled(ty: RawType) -> String {
    match ty {
        RawType::VectorType(vector) => format!("v{}{}", vector.get_size(), mangled(vector.get_element_type())),
        _ => format!("i{}", ty.into_int_type().get_bit_width()),
    }
}

impl<'c> Instructions<'c> {
    /// Opens `void name(const uint64_t* arguments, uint32_t group, uint32_t groups)`.
    pub fn new(context: &'c Context, name: &str) -> Self {
        let (module, word) = (context.create_module(name), context.i32_type().into());
        let signature =
            context.void_type().fn_type(&[context.ptr_type(AddressSpace::default()).into(), word, word], false);
        let function = module.add_function(name, signature, None);
        let [first, body] = ["frame", "body"].map(|name| context.append_basic_block(function, name));
        let [frame, builder] = [(); 2].map(|()| context.create_builder());
        frame.position_at_end(first);
        frame.position_before(&built(frame.build_unconditional_branch(body)));
        builder.position_at_end(body);
        Self { context, module, function, builder, frame }
    }

    pub fn finish(self) -> Module<'c> {
        built(self.builder.build_return(None));
        self.module
    }

    pub fn integer(&self, bits: u32) -> RawType<'c> {
        match bits {
            1 => self.context.bool_type(),
            8 => self.context.i8_type(),
            16 => self.context.i16_type(),
            32 => self.context.i32_type(),
            _ => self.context.i64_type(),
        }
        .into()
    }

    pub fn integers(&self, bits: u32, length: u32) -> RawType<'c> {
        shaped(self.integer(bits), Some(length))
    }

    pub fn pointer(&self) -> RawType<'c> {
        self.context.ptr_type(AddressSpace::default()).into()
    }

    pub fn number(&self, bits: u32, value: u64) -> Raw<'c> {
        self.integer(bits).into_int_type().const_int(value & u64::MAX >> (64 - bits), false).into()
    }

    pub fn numbers(&self, bits: u32, values: impl IntoIterator<Item = u64>) -> Raw<'c> {
        VectorType::const_vector(&values.into_iter().map(|value| self.number(bits, value)).collect::<Vec<_>>()).into()
    }

    pub fn binary(&self, op: InstructionOpcode, a: Raw<'c>, b: Raw<'c>) -> Raw<'c> {
        built(self.builder.build_binop(op, a, b, ""))
    }

    /// Converts each element to `element`.
    pub fn convert(&self, op: InstructionOpcode, value: Raw<'c>, element: RawType<'c>) -> Raw<'c> {
        self.cast(op, value, shaped(element, length(value)))
    }

    pub fn cast(&self, op: InstructionOpcode, value: Raw<'c>, ty: RawType<'c>) -> Raw<'c> {
        built(self.builder.build_cast(op, value, ty, ""))
    }

    /// The same bits as another type.
    pub fn view(&self, value: Raw<'c>, ty: RawType<'c>) -> Raw<'c> {
        self.cast(InstructionOpcode::BitCast, value, ty)
    }

    pub fn compare(&self, predicate: IntPredicate, a: Raw<'c>, b: Raw<'c>) -> Raw<'c> {
        match a {
            Raw::VectorValue(a) => {
                built(self.builder.build_int_compare(predicate, a, b.into_vector_value(), "")).into()
            }
            _ => built(self.builder.build_int_compare(predicate, a.into_int_value(), b.into_int_value(), "")).into(),
        }
    }

    pub fn compare_floats(&self, predicate: FloatPredicate, a: Raw<'c>, b: Raw<'c>) -> Raw<'c> {
        let builder = &self.builder;
        match a {
            Raw::VectorValue(a) => built(builder.build_float_compare(predicate, a, b.into_vector_value(), "")).into(),
            _ => built(builder.build_float_compare(predicate, a.into_float_value(), b.into_float_value(), "")).into(),
        }
    }

    pub fn negate_float(&self, value: Raw<'c>) -> Raw<'c> {
        match value {
            Raw::VectorValue(vector) => built(self.builder.build_float_neg(vector, "")).into(),
            _ => built(self.builder.build_float_neg(value.into_float_value(), "")).into(),
        }
    }

    pub fn select(&self, condition: Raw<'c>, a: Raw<'c>, b: Raw<'c>) -> Raw<'c> {
        built(match condition {
            Raw::VectorValue(condition) => self.builder.build_select(condition, a, b, ""),
            _ => self.builder.build_select(condition.into_int_value(), a, b, ""),
        })
    }

    pub fn extract(&self, vector: Raw<'c>, index: Raw<'c>) -> Raw<'c> {
        built(self.builder.build_extract_element(vector.into_vector_value(), index.into_int_value(), ""))
    }

    pub fn lane(&self, vector: Raw<'c>, lane: usize) -> Raw<'c> {
        self.extract(vector, self.number(32, lane as u64))
    }

    pub fn vector(&self, elements: &[Raw<'c>]) -> Raw<'c> {
        let empty = shaped(elements[0].get_type(), Some(elements.len() as u32)).into_vector_type().get_poison();
        let insert = |vector, (index, &element)| {
            built(self.builder.build_insert_element(vector, element, self.number(32, index).into_int_value(), ""))
        };
        (0..).zip(elements).fold(empty, insert).into()
    }

    /// The elements of `a` and then `b` that `picks` names.
    pub fn shuffle(&self, a: Raw<'c>, b: Raw<'c>, picks: impl IntoIterator<Item = u32>) -> Raw<'c> {
        let [a, b, picks] = [a, b, self.numbers(32, picks.into_iter().map(u64::from))].map(Raw::into_vector_value);
        built(self.builder.build_shuffle_vector(a, b, picks, "")).into()
    }

    pub fn concatenate(&self, a: Raw<'c>, b: Raw<'c>) -> Raw<'c> {
        self.shuffle(a, b, 0..2 * length(a).unwrap_or(0))
    }

    /// Calls an intrinsic by its whole name. With no `result` it gives nothing.
    pub fn intrinsic(&self, name: &str, result: Option<RawType<'c>>, arguments: &[Raw<'c>]) -> Option<Raw<'c>> {
        let function = self.module.get_function(name).unwrap_or_else(|| {
            let types: Vec<_> = arguments.iter().map(|argument| argument.get_type().into()).collect();
            let void = || self.context.void_type().fn_type(&types, false);
            self.module.add_function(name, result.map_or_else(void, |ty| ty.fn_type(&types, false)), None)
        });
        let arguments: Vec<_> = arguments.iter().map(|&argument| argument.into()).collect();
        built(self.builder.build_call(function, &arguments, "")).try_as_basic_value().basic()
    }

    pub fn call(&self, name: &str, result: RawType<'c>, arguments: &[Raw<'c>]) -> Raw<'c> {
        self.intrinsic(name, Some(result), arguments).expect("it has a result")
    }

    /// Calls one of LLVM's integer intrinsics, whose result has its first argument's type.
    pub fn generic(&self, name: &str, arguments: &[Raw<'c>]) -> Raw<'c> {
        let ty = arguments[0].get_type();
        self.call(&format!("llvm.{name}.{}", mangled(ty)), ty, arguments)
    }

    pub fn allocate(&self, ty: RawType<'c>) -> Raw<'c> {
        let slot = built(self.frame.build_alloca(ty, ""));
        align(slot.as_instruction_value(), 32);
        slot.into()
    }

    #[allow(unsafe_code, reason = "inkwell marks every address computation unsafe")]
    pub fn advance(&self, pointer: Raw<'c>, bytes: Raw<'c>) -> Raw<'c> {
        let (pointer, index) = (pointer.into_pointer_value(), [bytes.into_int_value()]);
        // SAFETY: the danger is an index that does not fit the type, and one index fits a byte.
        built(unsafe { self.builder.build_gep(self.context.i8_type(), pointer, &index, "") }).into()
    }

    /// Loads at any alignment.
    pub fn load(&self, ty: RawType<'c>, address: Raw<'c>) -> Raw<'c> {
        let value = built(self.builder.build_load(ty, address.into_pointer_value(), ""));
        align(value.as_instruction_value(), 1);
        value
    }

    /// Stores at any alignment.
    pub fn store(&self, address: Raw<'c>, value: Raw<'c>) -> InstructionValue<'c> {
        let store = built(self.builder.build_store(address.into_pointer_value(), value));
        align(Some(store), 1);
        store
    }

    /// Stores past the cache, at a multiple of 16.
    pub fn stream(&self, address: Raw<'c>, value: Raw<'c>) {
        let (store, flag) = (self.store(address, value), self.context.metadata_node(&[self.number(32, 1).into()]));
        align(Some(store), 16);
        store.set_metadata(flag, self.context.get_kind_id("nontemporal")).expect("the flag is a node");
    }

    /// Keeps a load or a store from being optimised away.
    pub fn pin(&self, access: Option<InstructionValue>) {
        access.and_then(|access| access.set_volatile(true).ok()).expect("it is a load or a store");
    }

    pub fn blocks<const COUNT: usize>(&self, names: [&str; COUNT]) -> [BasicBlock<'c>; COUNT] {
        names.map(|name| self.context.append_basic_block(self.function, name))
    }

    /// Ends the open block with a jump to `to`, and opens `next`.
    pub fn jump(&self, to: BasicBlock<'c>, next: BasicBlock<'c>) {
        built(self.builder.build_unconditional_branch(to));
        self.builder.position_at_end(next);
    }

    /// Ends the open block with a branch, and opens `then`.
    pub fn branch(&self, condition: Raw<'c>, then: BasicBlock<'c>, otherwise: BasicBlock<'c>) {
        built(self.builder.build_conditional_branch(condition.into_int_value(), then, otherwise));
        self.builder.position_at_end(then);
    }
}

fn align(access: Option<InstructionValue>, bytes: u32) {
    access.and_then(|access| access.set_alignment(bytes).ok()).expect("an access takes a power of two");
}
