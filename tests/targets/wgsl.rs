//! WGSL: valid within WebGPU's defaults, and leaving a compiler nothing to fuse or regroup.

use naga::valid::{Capabilities, FunctionInfo, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, BinaryOperator, Expression, Function, Handle, Module, ScalarKind};
use quantloom::Target;
use quantloom_codecs::Routine;
use quantloom_codegen::Program;

use crate::vulkan::{compiled_by_amd, without_tables};
use crate::{amdgpu, check_all, control, edited, every_kernel, multiplies, program};

fn validate(module: &Module, capabilities: Capabilities) -> Result<ModuleInfo, String> {
    Validator::new(ValidationFlags::all(), capabilities).validate(module).map_err(|error| format!("{error:?}"))
}

fn parse(source: &str) -> Result<Module, String> {
    naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))
}

/// Whether `value` is an or with the last word of the uniform.
fn is_hidden(module: &Module, function: &Function, value: Handle<Expression>) -> bool {
    let at = |value| &function.expressions[value];
    let Expression::Binary { op: BinaryOperator::InclusiveOr, right, .. } = *at(value) else { return false };
    let Expression::Load { pointer } = *at(right) else { return false };
    let Expression::AccessIndex { base, index } = *at(pointer) else { return false };
    let Expression::GlobalVariable(global) = *at(base) else { return false };
    let global = &module.global_variables[global];
    let naga::TypeInner::Struct { members, .. } = &module.types[global.ty].inner else { return false };
    global.space == AddressSpace::Uniform && index as usize + 1 == members.len()
}

/// Counts a function's float sums and products, or says where a float is not kept apart.
///
/// Floats come from conversions of integers, from hidden bits, and from sums and products of hidden
/// bits. Each has one use, and a sum or product's is to become bits that are hidden in their turn.
fn count_operations(module: &Module, function: &Function, info: &FunctionInfo) -> Result<usize, String> {
    let all = &function.expressions;
    let is_float =
        |value: Handle<Expression>| info[value].ty.inner_with(&module.types).scalar_kind() == Some(ScalarKind::Float);
    let is_bits_of =
        |bits: Handle<Expression>, float| matches!(all[bits], Expression::Bitcast { expr, .. } if expr == float);
    let is_operand =
        |value| matches!(all[value], Expression::Bitcast { expr, .. } if is_hidden(module, function, expr));
    let mut count = 0;
    for (float, expression) in all.iter().filter(|&(value, _)| is_float(value)) {
        let is_apart = match *expression {
            Expression::As { expr, .. } => !is_float(expr) && all.iter().any(|(bits, _)| is_bits_of(bits, float)),
            Expression::Bitcast { .. } => {
                let takes_it = |(_, user): (_, &Expression)| match *user {
                    Expression::Binary { op, left, right } => {
                        matches!(op, BinaryOperator::Add | BinaryOperator::Multiply) && [left, right].contains(&float)
                    }
                    Expression::As { expr, .. } => expr == float,
                    _ => false,
                };
                is_operand(float) && all.iter().any(takes_it)
            }
            Expression::Binary { op: BinaryOperator::Add | BinaryOperator::Multiply, left, right } => {
                count += 1;
                let hides_it = |(value, user): (_, &Expression)| {
                    matches!(*user, Expression::Binary { left, .. } if is_bits_of(left, float) && info[left].ref_count == 1)
                        && is_hidden(module, function, value)
                };
                is_operand(left) && is_operand(right) && all.iter().any(hides_it)
            }
            _ => false,
        };
        if !is_apart || info[float].ref_count != 1 {
            return Err(format!("a float is exposed in {}: {expression:?}", function.name.as_deref().unwrap_or("")));
        }
    }
    Ok(count)
}

fn check_floats(module: &Module) -> Result<(), String> {
    let info = validate(module, Capabilities::empty())?;
    let functions = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    let functions = functions.chain([(&module.entry_points[0].function, info.get_entry_point(0))]);
    let count: usize =
        functions.map(|(function, info)| count_operations(module, function, info)).sum::<Result<_, _>>()?;
    // Every kernel scales something, so one without this was not understood.
    if count > 0 { Ok(()) } else { Err("no float is added or multiplied".into()) }
}

fn inspect(routine: Routine) -> Result<(), String> {
    let source = program(routine, Target::Wgsl).source();
    let module = parse(&source)?;
    assert_eq!(module.entry_points[0].name, routine.name());
    assert!(!multiplies(routine) || source.contains("dot4I8Packed("), "{} has no packed dot", routine.name());
    check_floats(&module)
}

#[test]
fn every_kernel_is_valid_and_keeps_its_floats_apart() {
    check_all(&every_kernel(Target::Wgsl), |&routine| {
        inspect(routine).map_err(|fault| format!("{}: {fault}", routine.name()))
    });
}

#[test]
fn an_exposed_float_is_noticed() {
    let check = |program: Program| check_floats(&parse(&program.source()).unwrap());
    assert_eq!(check(control(Target::Wgsl)), Ok(()));
    for (from, to) in [
        ("(a | zero)", "(a)"),
        (")) | zero;", ")) | 0u;"),
        ("parameters.zero", "0u"),
        ("parameters.zero", "parameters.table"),
        (" * bitcast<f32>(", " / bitcast<f32>("),
        (" + bitcast<f32>(", " + bitcast<f32>(b | zero) * bitcast<f32>("),
        ("size < 1024u", "bitcast<f32>(size | parameters.zero) < bitcast<f32>(rebias | parameters.zero)"),
    ] {
        let fault = check(edited(control(Target::Wgsl), from, to)).expect_err(to);
        assert!(fault.contains("a float is exposed"), "{to}: {fault}");
    }
}

/// `program` as naga gives it to a Vulkan driver, but with push constants, as the `vulkan` device lays it out.
fn as_spirv(mut program: Program) -> Program {
    let mut module = parse(&program.source()).unwrap();
    for (_, global) in module.global_variables.iter_mut().filter(|(_, global)| global.space == AddressSpace::Uniform) {
        (global.space, global.binding) = (AddressSpace::Immediate, None);
    }
    let info = validate(&module, Capabilities::IMMEDIATES).unwrap();
    let options = naga::back::spv::Options { force_loop_bounding: false, ..Default::default() };
    let words = naga::back::spv::write_vec(&module, &info, &options, None).unwrap();
    program.files[0].contents = words.into_iter().flat_map(u32::to_le_bytes).collect();
    program
}

#[test]
fn amds_driver_fuses_only_if_it_is_told_the_zero() {
    let routines = without_tables(Target::Wgsl, &["Q4_1"]);
    let programs = routines.iter().map(|&routine| program(routine, Target::Wgsl));
    let programs = || programs.chain([edited(control(Target::Wgsl), "parameters.zero", "0u")]).map(as_spirv).collect();
    let Some(mut listings) = compiled_by_amd(programs) else { return };
    let fused = amdgpu::check_floats(&listings.pop().unwrap()).unwrap_err();
    assert!(fused.contains("a fused operation"), "{fused}");

    assert_eq!(listings.len(), routines.len());
    for (routine, listing) in routines.into_iter().zip(listings) {
        assert_eq!(amdgpu::check_floats(&listing), Ok(()), "{}", routine.name());
    }
}
