//! The C++ planner against the real one: seeded calls, good and bad, on every target and under random limits.

use std::fmt::Write;
use std::process::Command;

use pretty_assertions::assert_eq;
use quantloom::{Codec, Generator, Operation, Order, Target};
use quantloom_codecs::Routine;
use quantloom_codecs::plan::{self, Argument, Element, Fault, Geometry, Ids, Limits, Plan, Products, Rows, Tensor};
use quantloom_oracle::Built;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tempfile::tempdir;

use crate::interfaces::{compiler, fixture, output_of, sources};

const CALLS: usize = 1500;

/// Draws numbers: mostly such as models have, sometimes any, and now and then one at a limit.
struct Draw(SmallRng);

impl Draw {
    fn one_in(&mut self, chances: u32) -> bool {
        self.0.random_ratio(1, chances)
    }

    fn among<T: Copy>(&mut self, options: &[T]) -> T {
        *options.choose(&mut self.0).unwrap()
    }

    fn up_to(&mut self, most: u64) -> u64 {
        (most as f64).powf(self.0.random()) as u64
    }

    fn size(&mut self, usual: &[u64], most: u64) -> u64 {
        match self.0.random_range(0..40) {
            0 => self.among(&[0, (1 << 24) + 256, (1 << 31) - 1, 1 << 31, 1 << 40, u64::MAX]),
            1..20 => self.among(usual),
            _ => self.up_to(most),
        }
    }

    fn limits(&mut self, target: Target) -> Limits {
        let max_buffer = self.among(&[u64::MAX, u64::MAX, 1 << 27, (1 << 32) - 1]);
        Limits {
            processors: self.size(&[0, 2, 40, 132, 132, 132], 400).min(1000) as u32,
            max_groups: if self.one_in(8) { self.up_to(1000) as u32 } else { target.facts().max_groups },
            shared_bytes: self.among(&[u32::MAX, u32::MAX, 64 << 10, 48 << 10, 16 << 10]),
            max_buffer,
            binding_slack: self.among(&[0, 68]),
            ends_long_loops: self.one_in(4),
        }
    }

    fn tensor(&mut self, codec: Codec, has_experts: bool) -> Tensor {
        let rows = self.size(&[768, 1024, 4096, 14_336, 151_936], 200_000);
        let block = if self.one_in(40) { 1 } else { codec.blocks().weights };
        let width = self.size(&[2048, 4096, 14_336], 40_000).checked_next_multiple_of(block).unwrap_or(0);
        let experts = if has_experts { self.size(&[8, 128], 256) } else { 0 };
        let units = if has_experts { experts } else { rows };
        let (first, held) = if self.one_in(8) { (self.up_to(units) / 2, self.up_to(units)) } else { (0, 0) };
        Tensor { rows, width, experts, first, held }
    }

    fn element(&mut self) -> Element {
        self.among(&[Element::F32, Element::F16, Element::Bf16])
    }

    fn rows(&mut self, width: u64) -> Rows {
        let stride = if self.one_in(3) { width.saturating_add(self.size(&[1, 64], 5000)).saturating_sub(2) } else { 0 };
        Rows { element: self.element(), stride }
    }
}

fn describe(kernel: Option<&Built>) -> String {
    let Some(Built { kernel, geometry }) = kernel else { return "none".into() };
    let Geometry { threads, shared_bytes, resident, grain, fuse_up_to, short_up_to, tile } = *geometry;
    let plan::TileGeometry { rows, tokens, least_tokens, least_results, least_activations, most_rows } =
        tile.unwrap_or_default();
    format!(
        "{} {threads} {shared_bytes} {resident} {grain} {fuse_up_to} {short_up_to} {rows} {tokens} {least_tokens} \
         {least_results} {least_activations} {}",
        kernel.name,
        most_rows.unwrap_or(0)
    )
}

/// A plan as `planner.cpp` prints one.
fn printed(plan: Result<Plan<&Built>, plan::Error>, has_workspace: bool) -> String {
    let plan = match plan.map_err(|error| error.fault) {
        Ok(plan) => plan,
        Err(Fault::Unsupported) => return "error 1".into(),
        Err(Fault::Argument) => return "error 4".into(),
        Err(Fault::Shape) => return "error 5".into(),
        Err(Fault::TooLarge) => return "error 8".into(),
    };
    let mut text = if has_workspace { format!("workspace {}; ", plan.workspace_bytes) } else { String::new() };
    for launch in &plan.launches {
        write!(text, "{} {}", launch.kernel.kernel.name, launch.groups).unwrap();
        for parameter in launch.kernel.kernel.parameters() {
            match launch.argument(parameter.name.unwrap()) {
                Argument::Buffer(range) => write!(text, " {:?}+{}:{}", range.buffer, range.start, range.bytes),
                Argument::Size(size) => write!(text, " {size}"),
                Argument::U32(word) => write!(text, " {word}"),
                Argument::F32(value) => write!(text, " {}", value.to_bits()),
            }
            .unwrap();
        }
        text += "; ";
    }
    text
}

/// The line that asks for a random call, and what the real planner answers. None if it has too many parts to print.
fn call(
    draw: &mut Draw,
    target: Target,
    codec: Codec,
    gather: &Built,
    products: &Products<&Built>,
) -> Option<(String, String)> {
    let (limits, gathers) = (draw.limits(target), draw.one_in(4));
    let has_experts = draw.one_in(if gathers { 40 } else { 3 });
    let tensor = draw.tensor(codec, has_experts);
    if tensor.units(&codec.blocks()).is_ok_and(|(count, size)| count / limits.units_per_buffer(size) > 100) {
        return None;
    }
    let Limits { processors, max_groups, shared_bytes, max_buffer, binding_slack, ends_long_loops } = limits;
    let Tensor { rows, width, experts, first, held } = tensor;
    let common = format!(
        "{processors} {max_groups} {shared_bytes} {max_buffer} {binding_slack} {} {rows} {width} {experts} {first} {held}",
        u8::from(ends_long_loops)
    );
    let count = draw.size(&[1, 1, 2, 3, 8, 9, 16, 17, 32, 64, 512], 5000);
    if gathers {
        let (words, element) = (draw.among(&[0, 1, 2]), draw.element());
        let call = plan::Gather { table: tensor, ids: [Ids::All, Ids::I32(count), Ids::I64(count)][words], element };
        let answer = printed(plan::gather(&limits, &codec.blocks(), gather, &call), false);
        return Some((format!("gather {common} {words} {count} {}", element as u32), answer));
    }
    let (input, output) = (draw.rows(width), draw.rows(rows));
    let slots = (has_experts != draw.one_in(40)).then(|| draw.size(&[1, 8], 16));
    let swiglu =
        draw.one_in(3).then(|| draw.among(&[7.0, 7.0, 0.0, -0.0, f32::INFINITY, f32::INFINITY, -1.0, f32::NAN]));
    let fuse_up_to = draw.one_in(4).then(|| draw.up_to(1 << 24));
    let call = plan::Matmul { weights: tensor, tokens: count, input, output, slots, swiglu, fuse_up_to };
    let line = format!(
        "matmul {common} {count} {} {} {} {} {} {} {} {} {}",
        input.element as u32,
        input.stride,
        output.element as u32,
        output.stride,
        u8::from(slots.is_some()),
        slots.unwrap_or(1),
        u8::from(swiglu.is_some()),
        swiglu.unwrap_or(0.0).to_bits(),
        fuse_up_to.unwrap_or(0),
    );
    Some((line, printed(plan::matmul(&limits, &codec.blocks(), products, &call), true)))
}

#[test]
fn the_c_launcher_plans_as_the_runtime_does() {
    let Some(mut compiler) = compiler() else { return };
    let out = tempdir().unwrap();
    let tree = Generator::new().target(Target::Metal).format("Q8_0").tiles_everywhere().generate().unwrap();
    tree.write(&out).unwrap();
    compiler.current_dir(&out).args(["-fsanitize=undefined", "-fno-sanitize-recover", "-o", "planner"]);
    output_of(compiler.args(sources(&tree, ".")).arg(fixture("planner.cpp")));

    let (mut draw, mut script, mut wanted) = (Draw(SmallRng::seed_from_u64(0)), String::new(), Vec::new());
    let formats = [("Q8_0", Order::Serial), ("Q4_K", Order::Serial), ("Q6_K", Order::Ggml), ("IQ4_NL", Order::Serial)];
    for (&target, (name, order)) in Target::ALL.iter().flat_map(|target| formats.map(|format| (target, format))) {
        let (codec, machine, operation) = (Codec::named(name).unwrap(), target.machine(), Operation::Matmul(order));
        let routines = [
            vec![Routine::Gather(codec)],
            Routine::required(operation, codec).unwrap(),
            Routine::optional(operation, codec, &machine),
        ];
        let built: Vec<_> =
            routines.concat().into_iter().map(|routine| Built::new(routine, &machine).unwrap()).collect();
        let tiles: Vec<_> = built.iter().skip(4).collect();
        // As generated, and as left by a failed quantiser or sort.
        for (quantise, sort, calls) in
            [(built.get(1), built.get(3), CALLS), (None, built.get(3), CALLS / 10), (built.get(1), None, CALLS / 10)]
        {
            let kernels = [built.first(), quantise, built.get(2), sort].map(describe).join(" ");
            let described: Vec<_> = tiles.iter().map(|&tile| describe(Some(tile))).collect();
            let (weights, bytes) = (codec.block_weights(), codec.block_bytes());
            writeln!(script, "format {weights} {bytes} {kernels} {} {}", tiles.len(), described.join(" ")).unwrap();
            let products = Products { quantise, matvec: &built[2], sort, tiles: &tiles };
            for (line, answer) in (0..calls).filter_map(|_| call(&mut draw, target, codec, &built[0], &products)) {
                writeln!(script, "{line}").unwrap();
                wanted.push((format!("{name} on {target}: {line}"), answer));
            }
        }
    }
    std::fs::write(out.path().join("script"), script).unwrap();
    let got = output_of(
        Command::new(out.path().join("planner")).stdin(std::fs::File::open(out.path().join("script")).unwrap()),
    );
    assert_eq!(got.lines().count(), wanted.len());
    for (got, (call, wanted)) in got.lines().zip(&wanted) {
        assert_eq!(got, wanted, "{call}");
    }
    let met = [
        "gather",
        "matvec_ggml",
        "tiles_8",
        "tiles_16",
        "tiles_128",
        "experts_sort",
        "quantise",
        "error 4",
        "error 5",
        "error 8",
    ];
    for word in met {
        assert!(got.matches(word).count() >= 10, "few calls gave {word}");
    }
    assert!(got.lines().any(|line| line.matches("_matvec ").count() > 1), "no tensor was larger than a binding");
}
