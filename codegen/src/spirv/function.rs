//! Writes one function's blocks.

use std::collections::HashMap;

use quantloom_dsl::ir::{
    Access, Binary, Block, Function, FunctionId, Op, Operand, Signal, StatementKind, Type, ValueId, Width,
};
use rspirv::spirv::{self, FunctionControl, LoopControl, MemorySemantics, Scope, SelectionControl, StorageClass, Word};

use super::memory::Pointer;
use super::module::{Built, Module};
use crate::interface::local_parameters;

pub fn write(module: &mut Module, id: FunctionId) -> Built {
    let kernel = module.kernel;
    let function = &kernel.functions[id.0];
    let is_entry = id == kernel.entry;
    let parameters = if is_entry { &[][..] } else { &function.parameters };
    let mut types: Vec<_> = parameters.iter().map(|parameter| module.ty(function.values[parameter.0].ty)).collect();
    let locals = local_parameters(kernel, id);
    types.extend(locals.iter().filter_map(|&memory| module.local_pointer(memory)));
    let result = function.result_type().map(|ty| module.ty(ty)).unwrap_or_else(|| module.builder.type_void());
    let signature = module.builder.type_function(result, types.iter().copied());
    let control = if is_entry { FunctionControl::NONE } else { FunctionControl::INLINE };
    let word = module.builder.begin_function(result, None, control, signature)?;
    module.builder.name(word, function.name);

    let mut arguments = types.into_iter().map(|ty| module.builder.function_parameter(ty)).collect::<Built<Vec<_>>>()?;
    for (&memory, variable) in locals.iter().zip(arguments.split_off(parameters.len())) {
        module.bind_local(memory, variable);
    }
    let label = module.builder.begin_block(None)?;
    module.computed = vec![HashMap::new()];
    let mut writer = Writer { module, function, values: vec![0; function.values.len()], label, sums: None };
    // Variables come first in a function's first block.
    function.body.walk(&mut |statement| match statement.kind {
        StatementKind::Declare(variable, _) => {
            let ty = writer.ty(variable);
            let pointer = writer.module.builder.type_pointer(None, StorageClass::Function, ty);
            writer.values[variable.0] = writer.module.builder.variable(pointer, None, StorageClass::Function, None);
        }
        StatementKind::Let(_, Op::Address(memory)) => {
            if let Some(pointer) = writer.module.local_pointer(memory) {
                let variable = writer.module.builder.variable(pointer, None, StorageClass::Function, None);
                writer.module.bind_local(memory, variable);
            }
        }
        StatementKind::Cooperative(_) if writer.sums.is_none() => {
            let Module { builder, matrices, .. } = &mut *writer.module;
            let pointer = matrices.map(|matrices| builder.type_pointer(None, StorageClass::Function, matrices.sums));
            writer.sums = pointer.map(|pointer| builder.variable(pointer, None, StorageClass::Function, None));
        }
        _ => {}
    });
    if is_entry {
        arguments = writer.module.push_constants()?;
    }
    for (parameter, argument) in function.parameters.iter().zip(arguments) {
        writer.values[parameter.0] = argument;
    }
    let result = writer.block(&function.body)?;
    let names = writer.values.into_iter().zip(&function.values).filter_map(|(id, value)| Some((id, value.name?)));
    // A value that a pass has replaced has no id.
    module.names.extend(names.filter(|&(id, _)| id != 0));
    match result {
        Some(result) => module.builder.ret_value(result)?,
        None => module.builder.ret()?,
    }
    module.builder.end_function()?;
    Ok(word)
}

pub struct Writer<'a, 'kernel> {
    pub module: &'a mut Module<'kernel>,
    function: &'a Function,
    values: Vec<Word>,
    /// The open block.
    label: Word,
    /// The variable that holds a cooperative matrix while its elements are read.
    sums: Option<Word>,
}

impl Writer<'_, '_> {
    fn ty(&self, value: ValueId) -> Word {
        self.module.ty(self.function.values[value.0].ty)
    }

    pub fn get(&mut self, operand: Operand) -> Word {
        match operand {
            Operand::Value(value) => self.values[value.0],
            Operand::Constant(ty, bits) => self.module.constant(self.module.ty(ty), bits as u32),
        }
    }

    /// None for a constant zero, which needs no addition.
    fn displacement(&mut self, index: Operand) -> Option<Word> {
        (index.constant() != Some(0)).then(|| self.get(index))
    }

    pub fn pointer(&mut self, operand: Operand, bytes_on: Option<Word>) -> Built<Pointer> {
        let Type::Pointer(memory) = self.function.type_of(operand) else { unreachable!("it was verified") };
        let mut offset = self.get(operand);
        if let Some(bytes) = bytes_on {
            offset = self.module.instruction(spirv::Op::IAdd, self.module.uint, &[offset, bytes])?;
        }
        Ok(Pointer { memory, offset })
    }

    fn begin(&mut self, label: Word) -> Built<()> {
        self.label = self.module.builder.begin_block(Some(label))?;
        Ok(())
    }

    /// Writes blocks that do not dominate what follows, which therefore cannot use their values.
    fn scoped<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        self.module.computed.push(HashMap::new());
        let result = write(self);
        self.module.computed.pop();
        result
    }

    fn block(&mut self, block: &Block) -> Built<Option<Word>> {
        block.statements.iter().try_for_each(|statement| self.statement(&statement.kind))?;
        Ok(block.result.map(|result| self.get(result)))
    }

    fn statement(&mut self, kind: &StatementKind) -> Built<()> {
        match *kind {
            StatementKind::Let(value, ref op) => {
                self.values[value.0] = self.op(op, self.function.values[value.0].ty)?
            }
            StatementKind::Declare(variable, value) | StatementKind::Assign(variable, value) => {
                let value = self.get(value);
                self.module.builder.store(self.values[variable.0], value, None, [])?;
            }
            StatementKind::Store { width, pointer, index, value } => {
                let (index, bits) = (self.displacement(index), self.get(value));
                let bits = self.module.reinterpret(self.function.type_of(value), Type::U32, bits)?;
                if width == Width::Word {
                    let at = self.pointer(pointer, None)?;
                    return self.module.store_word(at, index, bits);
                }
                let bytes =
                    index.map(|index| self.module.with_number(spirv::Op::IMul, index, width.bytes())).transpose()?;
                let at = self.pointer(pointer, bytes)?;
                self.module.store_part(at, width, bits)?;
            }
            StatementKind::Copy { to, from, bytes, .. } => {
                let (to, from) = (self.pointer(to, None)?, self.pointer(from, None)?);
                self.module.copy(to, from, bytes)?;
            }
            StatementKind::Cooperative(ref tiles) => {
                let (matrices, sums) = self.module.matrices.zip(self.sums).expect("both were declared for this");
                self.cooperative(tiles, matrices, sums)?;
            }
            StatementKind::MatrixTiles(_) | StatementKind::SharedTiles(_) => unreachable!("the tile pass lowers these"),
            StatementKind::Fetch { .. }
            | StatementKind::FetchWithin { .. }
            | StatementKind::Prefetch { .. }
            | StatementKind::Stage(_) => {
                unreachable!("the staging pass lowers these")
            }
            StatementKind::Signal(Signal::Barrier) => {
                let mut semantics = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
                let explicit = MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE;
                semantics.set(explicit, self.module.matrices.is_some());
                let (scope, semantics) =
                    (self.module.number(Scope::Workgroup as u32), self.module.number(semantics.bits()));
                self.module.builder.control_barrier(scope, scope, semantics)?;
            }
            // Copies land at once, and launches do not overlap.
            StatementKind::Signal(_) => {}
            StatementKind::Call { result, function, ref arguments } => {
                let ty = result.map(|result| self.ty(result)).unwrap_or_else(|| self.module.builder.type_void());
                let mut arguments: Vec<_> = arguments.iter().map(|&argument| self.get(argument)).collect();
                for memory in local_parameters(self.module.kernel, function) {
                    arguments.push(self.module.view(memory, false));
                }
                let call = self.module.builder.function_call(ty, None, self.module.functions[&function], arguments)?;
                if let Some(result) = result {
                    self.values[result.0] = call;
                }
            }
            StatementKind::If { result, condition, ref then, ref otherwise } => {
                self.branch(result, condition, [then, otherwise])?
            }
            StatementKind::For { counter, start, end, step, unroll, ref body } => {
                let bounds = [start, end, step].map(|bound| self.get(bound));
                self.repeat(bounds, unroll, |writer, count| {
                    writer.values[counter.0] = count;
                    writer.block(body).map(drop)
                })?;
            }
        }
        Ok(())
    }

    fn branch(&mut self, result: Option<ValueId>, condition: Operand, arms: [&Block; 2]) -> Built<()> {
        let (condition, merge) = (self.get(condition), self.module.builder.id());
        let first = self.module.builder.id();
        let second = if *arms[1] == Block::default() { merge } else { self.module.builder.id() };
        self.module.builder.selection_merge(merge, SelectionControl::NONE)?;
        self.module.builder.branch_conditional(condition, first, second, [])?;
        let mut incoming = Vec::new();
        for (arm, label) in arms.into_iter().zip([first, second]).filter(|&(_, label)| label != merge) {
            self.begin(label)?;
            incoming.extend(self.scoped(|writer| writer.block(arm))?.map(|value| (value, self.label)));
            self.module.builder.branch(merge)?;
        }
        self.begin(merge)?;
        if let Some(result) = result {
            let ty = self.ty(result);
            self.values[result.0] = self.module.builder.phi(ty, None, incoming)?;
        }
        Ok(())
    }

    pub fn repeat(
        &mut self,
        [start, end, step]: [Word; 3],
        unroll: bool,
        body: impl FnOnce(&mut Self, Word) -> Built<()>,
    ) -> Built<()> {
        let (builder, uint) = (&mut self.module.builder, self.module.uint);
        let [header, inside, latch, merge, next] = [(); 5].map(|()| builder.id());
        builder.branch(header)?;
        builder.begin_block(Some(header))?;
        let count = builder.phi(uint, None, [(start, self.label), (next, latch)])?;
        let more = builder.u_less_than(self.module.boolean, None, count, end)?;
        builder.loop_merge(merge, latch, if unroll { LoopControl::UNROLL } else { LoopControl::NONE }, [])?;
        builder.branch_conditional(more, inside, merge, [])?;
        self.begin(inside)?;
        self.scoped(|writer| body(writer, count))?;
        self.module.builder.branch(latch)?;
        self.begin(latch)?;
        self.module.builder.i_add(uint, Some(next), count, step)?;
        self.module.builder.branch(header)?;
        self.begin(merge)
    }

    fn op(&mut self, op: &Op, ty: Type) -> Built {
        let function = self.function;
        match *op {
            Op::Address(_) => Ok(self.module.number(0)),
            Op::Builtin(builtin) => self.module.builtin(builtin),
            Op::Read(variable) => {
                let ty = self.ty(variable);
                self.module.builder.load(ty, None, self.values[variable.0], None, [])
            }
            Op::Unary(op, a) => {
                let a = self.get(a);
                self.module.unary(op, ty, a)
            }
            Op::Binary(op, a, b) => {
                let [left, right] = [a, b].map(|operand| match operand {
                    // Without float controls, a driver takes a product with a zero that it can see for +0.
                    Operand::Constant(Type::F32, bits) if op == Binary::Multiply && bits as u32 & !(1 << 31) == 0 => {
                        self.module.hidden_float(bits as u32)
                    }
                    _ => Ok(self.get(operand)),
                });
                self.module.binary(op, function.type_of(a), left?, right?)
            }
            Op::Ternary(op, a, b, c) => {
                let operands = [a, b, c].map(|operand| self.get(operand));
                self.module.ternary(op, ty, operands)
            }
            Op::Convert(a) => {
                let value = self.get(a);
                self.module.convert(function.type_of(a), ty, value)
            }
            Op::Reinterpret(a) => {
                let value = self.get(a);
                self.module.reinterpret(function.type_of(a), ty, value)
            }
            Op::Load { access: Access::Bytes(_) | Access::Touch, .. } | Op::Lookup { .. } | Op::LookupDot { .. } => {
                unreachable!("passes lower these")
            }
            Op::Load { access, pointer, index } => {
                let index = self.displacement(index);
                let (bytes_on, words_on) = if access == Access::Covering { (index, None) } else { (None, index) };
                let at = self.pointer(pointer, bytes_on)?;
                let bits = self.module.load_word(at, words_on)?;
                self.module.reinterpret(Type::U32, ty, bits)
            }
        }
    }
}
