//! Functions of scalars as C99 for a host, with one operation to a line.
//!
//! Every float and comparison is `volatile`, so no flag of a compiler's can merge or regroup two operations. Division
//! is in integers, since a host may be flushing subnormals.

use std::fmt::Write;

use quantloom_dsl::ir::{Binary, Block, Function, Kernel, Op, Operand, StatementKind, Ternary, Type, Unary, ValueId};
use quantloom_dsl::naming::Labels;

use super::expression::Expression;
use super::names;
use crate::error::Error;
use crate::passes;

/// The functions that `kernel` calls, each named `quantloom_f32_` and its own name.
///
/// # Panics
/// If one of them touches memory.
pub fn portable_functions(kernel: Kernel) -> Result<String, Error> {
    let kernel = &passes::lower_floats(kernel)?;
    let mut text = include_str!("prelude/portable.h").to_owned();
    for id in kernel.call_order().into_iter().filter(|&id| id != kernel.entry) {
        let function = &kernel.functions[id.0];
        let names = vec![String::new(); function.values.len()];
        let mut printer = Printer { kernel, function, labels: Labels::new(kernel, function), names };
        let parameters: Vec<_> = function.parameters.iter().map(|&parameter| printer.bind(parameter)).collect();
        let (result, body) =
            (function.result_type().map_or("void", type_name), printer.block(&function.body, "return"));
        let _ = write!(text, "\nstatic inline {result} {}({}) {{\n{body}}}\n", symbol(function), parameters.join(", "));
    }
    Ok(text)
}

fn symbol(function: &Function) -> String {
    format!("quantloom_f32_{}", function.name)
}

fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "int",
        Type::U32 => "uint32_t",
        Type::I32 => "int32_t",
        Type::F32 => "float",
        Type::Size | Type::Pointer(_) => unimplemented!("portable C has no memory"),
    }
}

struct Printer<'a> {
    kernel: &'a Kernel,
    function: &'a Function,
    labels: Labels,
    names: Vec<String>,
}

impl Printer<'_> {
    /// Names `value`, and gives its declaration.
    fn bind(&mut self, value: ValueId) -> String {
        let ty = self.function.values[value.0].ty;
        self.names[value.0] =
            names::unique(&self.labels.of(value), |name| self.names.iter().any(|taken| taken == name));
        let is_result = matches!(ty, Type::F32 | Type::Bool) && !self.function.parameters.contains(&value);
        format!("{}{} {}", if is_result { "volatile " } else { "" }, type_name(ty), self.names[value.0])
    }

    fn operand(&self, operand: Operand) -> String {
        match operand {
            Operand::Value(value) => self.names[value.0].clone(),
            Operand::Constant(Type::F32, bits) => Expression::constant(Type::F32, bits).bare().text,
            Operand::Constant(ty, bits) => Expression::constant(ty, bits).text,
        }
    }

    /// A block's lines, indented. Its result follows the words `yields`.
    fn block(&mut self, block: &Block, yields: &str) -> String {
        let mut text: String = block.statements.iter().map(|statement| self.statement(&statement.kind)).collect();
        text.extend(block.result.map(|result| format!("{yields} {};\n", self.operand(result))));
        text.lines().map(|line| format!("  {line}\n")).collect()
    }

    fn statement(&mut self, kind: &StatementKind) -> String {
        match kind {
            StatementKind::Let(value, op) => {
                format!("{} = {};\n", self.bind(*value), self.op(op, self.function.values[value.0].ty))
            }
            StatementKind::Declare(variable, first) => {
                format!("{} = {};\n", self.bind(*variable), self.operand(*first))
            }
            StatementKind::Assign(variable, value) => {
                format!("{} = {};\n", self.names[variable.0], self.operand(*value))
            }
            StatementKind::For { counter, start, end, step, body, .. } => {
                let (declared, name) = (self.bind(*counter), self.names[counter.0].clone());
                let [start, end, step] = [start, end, step].map(|&bound| self.operand(bound));
                format!("for ({declared} = {start}; {name} < {end}; {name} += {step}) {{\n{}}}\n", self.block(body, ""))
            }
            StatementKind::Call { result: Some(result), function, arguments } => {
                let arguments: Vec<_> = arguments.iter().map(|&argument| self.operand(argument)).collect();
                let callee = symbol(&self.kernel.functions[function.0]);
                format!("{} = {callee}({});\n", self.bind(*result), arguments.join(", "))
            }
            StatementKind::If { result: Some(result), condition, then, otherwise } => {
                let (declared, condition) = (self.bind(*result), self.operand(*condition));
                let assign = format!("{} =", self.names[result.0]);
                let [then, otherwise] = [then, otherwise].map(|arm| self.block(arm, &assign));
                format!("{declared};\nif ({condition}) {{\n{then}}} else {{\n{otherwise}}}\n")
            }
            other => unimplemented!("{other:?} in portable C"),
        }
    }

    fn op(&self, op: &Op, ty: Type) -> String {
        let named = |operand| Expression::name(self.operand(operand));
        match *op {
            Op::Read(variable) => self.names[variable.0].clone(),
            Op::Unary(Unary::LeadingZeros, a) => format!("quantloom_leading_zeros({})", self.operand(a)),
            Op::Unary(op @ (Unary::Negate | Unary::Not), a) => Expression::unary(op, ty, named(a)).text,
            Op::Binary(op @ (Binary::Min | Binary::Max), a, b) => {
                let order = if op == Binary::Min { Binary::Less } else { Binary::Greater };
                Expression::select(&Expression::binary(order, ty, named(a), named(b)), named(a), named(b)).text
            }
            Op::Binary(op, a, b) => Expression::binary(op, ty, named(a), named(b)).text,
            Op::Ternary(Ternary::Select, test, a, b) => Expression::select(&named(test), named(a), named(b)).text,
            Op::Reinterpret(a) if ty == Type::F32 => format!("quantloom_from_bits({})", self.operand(a)),
            Op::Reinterpret(a) if self.function.type_of(a) == Type::F32 => {
                format!("quantloom_to_bits({})", self.operand(a))
            }
            Op::Convert(a) | Op::Reinterpret(a) => format!("({}){}", type_name(ty), self.operand(a)),
            ref other => unimplemented!("{other:?} in portable C"),
        }
    }
}
