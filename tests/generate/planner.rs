//! The C++ planner against the real one: seeded calls, good and bad, on every target and under random limits.

use std::fmt::Write;
use std::process::Command;

use pretty_assertions::assert_eq;
use quantloom::prelude::*;
use quantloom::{Generator, Operation, Order, Target};
use quantloom_codecs::Routine;
use quantloom_codecs::plan::{
    self, Argument, Element, Fault, Geometry, Glu, Ids, Limits, Operand, Plan, Products, Rows, Tensor, Vector,
};
use quantloom_oracle::Built;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tempfile::tempdir;

use crate::interfaces::{compiler, fixture, output_of, sources};

const CALLS: usize = 2000;

/// Its factor and its scales are in side tensors of different sizes.
#[derive(Layout)]
#[layout(bytes = 256)]
struct Sided {
    qs: [u8; 256],
}

#[block_format]
impl Format for Sided {
    const NAME: &str = "SIDED";
    const GGUF_TYPE: u32 = 1000;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const SIDE_BYTES: &[u32] = &[2, 8];

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        f16_to_f32(block.side(0).u16(0))
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        block.side(1).i8(group)
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        block.qs.u32(4 * quad)
    }
}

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
        match self.0.random_range(0..80) {
            0 => self.among(&[0, (1 << 24) + 256, (1 << 31) - 1, 1 << 31, 1 << 40, u64::MAX]),
            1..40 => self.among(usual),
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
            spreads_tiles: self.one_in(2),
        }
    }

    fn tensor(&mut self, has_experts: bool) -> Tensor {
        let rows = self.size(&[768, 1024, 4096, 14_336, 151_936], 200_000);
        let block = if self.one_in(40) { self.among(&[1, 32]) } else { 256 };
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

/// One format's kernels on a target: its gather and encoder, and those of a bare product and of a layer.
struct Kernels {
    codec: Codec,
    /// The format's, but perhaps with a header.
    blocks: plan::Blocks,
    gather: Built,
    encode: Option<Built>,
    products: [Vec<Built>; 2],
    /// The position of one that fails to load: the quantiser's, or the sort's.
    failed: Option<usize>,
}

impl Kernels {
    fn new(target: Target, codec: Codec, order: Order) -> Self {
        let machine = target.machine();
        let build = |routine| Built::new(routine, &machine).unwrap();
        let products = [Operation::Matmul(order), Operation::Layer(order)].map(|operation| {
            let routines =
                [Routine::required(operation, codec).unwrap(), Routine::optional(operation, codec, &machine)];
            routines.concat().into_iter().map(build).collect()
        });
        let (gather, encode) =
            (build(Routine::Gather(codec)), codec.can_encode().then(|| build(Routine::Encode(codec))));
        Self { codec, blocks: codec.blocks(), gather, encode, products, failed: None }
    }

    fn records(&self) -> usize {
        1 + Partner::ALL.iter().position(|&partner| Some(partner) == self.codec.partner()).unwrap()
    }

    /// As `planner.cpp` reads them.
    fn describe(&self) -> String {
        let mut text = format!(
            "{} {} {} {} {} {} {}",
            line(&self.blocks.sides),
            self.codec.block_weights(),
            self.codec.block_bytes(),
            self.blocks.header,
            self.records(),
            describe(&self.gather),
            self.encode.as_ref().map_or("none".into(), describe)
        );
        for kernels in &self.products {
            for place in 0..kernels.len().max(3) {
                let mark = if self.failed == Some(place) { "!" } else { "" };
                text += &kernels.get(place).map_or(" none".into(), |kernel| format!(" {mark}{}", describe(kernel)));
                text += &if place == 2 { format!(" {}", kernels.len().saturating_sub(3)) } else { String::new() };
            }
        }
        text
    }

    /// The batched kernels of a bare product, and of a layer. No tile is tested after a helper of theirs has failed.
    fn tiles(&self) -> [Vec<&Built>; 2] {
        let is_tested = |built: &&Built| self.failed.is_none() || built.geometry.tile.is_none();
        self.products.each_ref().map(|kernels| kernels.iter().skip(3).filter(is_tested).collect())
    }

    fn products<'a>(&'a self, form: usize, tiles: &'a [Vec<&'a Built>; 2]) -> Products<'a, &'a Built> {
        let get = |place| self.products[form].get(place).filter(|_| self.failed != Some(place));
        Products { blocks: self.blocks, ..self.codec.products(get(0), &self.products[form][1], get(2), &tiles[form]) }
    }
}

fn describe(Built { kernel, geometry }: &Built) -> String {
    let Geometry { threads, shared_bytes, resident, grain, fuse_up_to, short_up_to, jobs, tile } = *geometry;
    let plan::TileGeometry { rows, tokens, least_tokens, least_results, least_activations, most_rows } =
        tile.unwrap_or_default();
    let numbers = [
        threads,
        shared_bytes,
        resident,
        grain,
        fuse_up_to,
        short_up_to,
        jobs,
        rows,
        tokens,
        least_tokens,
        least_results,
        least_activations,
        most_rows.unwrap_or(0),
    ];
    format!("{} {}", kernel.name, line(&numbers.map(u64::from)))
}

fn line(numbers: &[u64]) -> String {
    numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(" ")
}

/// Its number in `quantloom_error`.
fn code(error: &plan::Error) -> u32 {
    match error.fault {
        Fault::Unsupported => 1,
        Fault::Argument => 4,
        Fault::Shape => 5,
        Fault::SelfTest => 3,
        Fault::TooLarge => 8,
    }
}

/// A plan as `planner.cpp` prints one.
fn printed(plan: &Result<Plan<&Built>, plan::Error>) -> String {
    let mut text = plan.as_ref().err().map_or(String::new(), |error| format!("error {}", code(error)));
    for launch in plan.iter().flat_map(|plan| &plan.launches) {
        write!(text, "{} {}", launch.kernel.kernel.name, launch.groups).unwrap();
        for parameter in launch.kernel.kernel.parameters() {
            text += &match launch.argument(parameter.name.unwrap()) {
                Argument::Buffer(plan::Range { buffer, start, bytes, is_stand_in, .. }) => {
                    format!(" {}{buffer:?}+{start}:{bytes}", if is_stand_in { "?" } else { "" })
                }
                Argument::Size(size) => format!(" {size}"),
                Argument::U32(word) => format!(" {word}"),
                Argument::F32(value) => format!(" {}", value.to_bits()),
            };
        }
        text += "; ";
    }
    text
}

const TOKENS: [u64; 11] = [1, 1, 2, 3, 8, 9, 16, 17, 32, 64, 512];
const LIMITS: [f32; 12] = [7.0, 7.0, 7.0, 7.0, 7.0, 0.5, 0.0, -0.0, f32::INFINITY, f32::INFINITY, -1.0, f32::NAN];

/// Each of these draws a call, and gives the numbers that ask for it and what the real planner answers.
impl Draw {
    fn gather(&mut self, limits: &Limits, table: Tensor, kernels: &Kernels) -> (Vec<u64>, String) {
        let (count, words, element) = (self.size(&TOKENS, 5000), self.among(&[0, 1, 2]), self.element());
        let call = plan::Gather { table, ids: [Ids::All, Ids::I32(count), Ids::I64(count)][words], element };
        let Tensor { rows, width, experts, first, held } = table;
        let plan = plan::gather(limits, &kernels.blocks, &kernels.gather, &call);
        (vec![rows, width, experts, first, held, words as u64, count, element as u64], printed(&plan))
    }

    fn encode(&mut self, limits: &Limits, table: Tensor, blocks: &plan::Blocks, kernel: &Built) -> (Vec<u64>, String) {
        let (count, words, input) = (self.size(&TOKENS, 5000), self.among(&[0, 1, 2]), self.rows(table.width));
        let call = plan::Encode { table, ids: [Ids::All, Ids::I32(count), Ids::I64(count)][words], input };
        let Tensor { rows, width, experts, first, held } = table;
        let numbers = vec![rows, width, experts, first, held, words as u64, count, input.element as u64, input.stride];
        (numbers, printed(&plan::encode(limits, blocks, kernel, &call)))
    }

    fn matmul(&mut self, limits: &Limits, weights: Tensor, kernels: &Products<&Built>) -> (Vec<u64>, String) {
        let Tensor { rows, width, experts, first, held } = weights;
        let (tokens, input, output) = (self.size(&TOKENS, 5000), self.rows(width), self.rows(rows));
        let slots = ((experts > 0) != self.one_in(40)).then(|| self.size(&[1, 8], 16));
        let swiglu = self.one_in(3).then(|| self.among(&LIMITS));
        let fuse_up_to = self.one_in(4).then(|| self.up_to(1 << 24));
        let call = plan::Matmul { weights, tokens, input, output, slots, swiglu, fuse_up_to };
        let plan = plan::matmul(limits, kernels, &call);
        let numbers = vec![
            rows,
            width,
            experts,
            first,
            held,
            input.element as u64,
            tokens,
            input.stride,
            output.element as u64,
            output.stride,
            fuse_up_to.unwrap_or(0),
            slots.is_some().into(),
            swiglu.is_some().into(),
            slots.unwrap_or(1),
            swiglu.unwrap_or(0.0).to_bits().into(),
        ];
        // The query comes first. It knows of no gate, and its workspace has to do for one.
        match plan::matmul(limits, kernels, &plan::Matmul { swiglu: None, ..call }) {
            Ok(queried) => (numbers, format!("workspace {}; {}", queried.workspace_bytes(), printed(&plan))),
            refused => (numbers, printed(&refused)),
        }
    }

    fn layer(
        &mut self,
        limits: &Limits,
        tensor: Tensor,
        formats: [(usize, Products<&Built>); 2],
    ) -> (Vec<u64>, String) {
        let Tensor { width, experts: matrices, first, held, .. } = tensor;
        let is_gated = self.one_in(3);
        let count = if is_gated {
            2
        } else if matrices == 0 || self.one_in(40) {
            self.among(&[1, 2, 3, 3])
        } else {
            1
        };
        let (mut numbers, mut operands, shared_stride) = (vec![count], Vec::new(), self.among(&[0, 0, 1 << 18]));
        for place in 0..count {
            let format = usize::from(self.one_in(4));
            let (kernels, is_like_first) = (formats[format].1, place == 0 || (is_gated && !self.one_in(40)));
            let rows = if is_like_first { tensor.rows } else { self.size(&[1024], 5000).min(5000) };
            let row_bytes = (width / kernels.blocks.weights).saturating_mul(kernels.blocks.bytes);
            let row_stride = if self.one_in(5) { self.rows(row_bytes).stride } else { 0 };
            let matrix_stride = if self.one_in(6) { self.size(&[1 << 22], 1 << 24) } else { 0 };
            let [scale, bias] =
                [(); 2].map(|()| self.among(&[Vector::Absent, Vector::Absent, Vector::Shared, Vector::PerMatrix]));
            let output_stride = if self.one_in(6) { self.rows(rows).stride } else { shared_stride };
            numbers.extend([format as u64, rows, row_stride, matrix_stride, output_stride, scale as u64, bias as u64]);
            operands.push(Operand {
                weights: plan::Weights { rows, row_stride, matrix_stride, scale, bias, output_stride },
                kernels,
            });
        }
        let slots = if (matrices > 0 && !self.one_in(4)) || self.one_in(40) { self.size(&[1, 8], 16) } else { 0 };
        let tokens =
            self.size(&TOKENS, 5000).saturating_mul(if slots == 0 && !self.one_in(10) { matrices.max(1) } else { 1 });
        let (ids_stride, input_per_slot, padding) =
            (self.rows(slots).stride, self.one_in(2), self.one_in(3).then_some(-1));
        let (glu, limit) = (self.among(&[Glu::Swiglu, Glu::SwigluOai, Glu::Geglu]), self.among(&LIMITS));
        let (input, element, residual_element) = (self.rows(width), self.element(), self.element());
        let has_residual = self.one_in(if is_gated || count == 1 { 2 } else { 40 });
        let records = self.one_in(6).then(|| self.among(&formats));
        let call = plan::Layer {
            width,
            matrices,
            first,
            held,
            tokens,
            input,
            element,
            records: records.map(|(_, kernels)| kernels.records),
            routing: (slots > 0).then_some(plan::Routing { slots, ids_stride, input_per_slot, padding }),
            gate: is_gated.then_some(plan::Gate { glu, limit: Some(limit).filter(|&limit| limit != 0.0) }),
            residual: has_residual.then_some(residual_element),
            fuse_up_to: None,
            is_bare: false,
        };
        numbers.extend([
            is_gated.into(),
            has_residual.into(),
            width,
            matrices,
            first,
            held,
            input.element as u64,
            tokens,
            input.stride,
            records.map_or(0, |(kind, _)| kind as u64),
            slots,
            ids_stride,
            input_per_slot.into(),
            padding.is_some().into(),
            u32::MAX.into(),
            glu as u64,
            limit.to_bits().into(),
            residual_element as u64,
            element as u64,
        ]);

        // The C query sees no buffers, so it allows for a residual wherever there can be one.
        let asked =
            plan::Layer { residual: (has_residual || is_gated || count == 1).then_some(residual_element), ..call };
        let (needs, plan) = (plan::layer_needs(limits, &asked, &operands), plan::layer(limits, &call, &operands));
        if let Ok(needs) = needs {
            for _ in 0..4 {
                let step = if slots == 0 { matrices.max(1) } else { 1 };
                let fewer = plan::Layer { tokens: self.up_to(tokens + 1).min(tokens) / step * step, ..call };
                let plan = plan::layer(limits, &fewer, &operands)
                    .unwrap_or_else(|error| panic!("a yes was not binding for {fewer:?}: {error}"));
                assert!(
                    plan.workspace_bytes() <= needs.workspace_bytes && plan.launches.len() as u64 <= needs.launches,
                    "{fewer:?}"
                );
            }
        }
        let answer = needs.map_or_else(
            |error| format!("no {}; ", code(&error)),
            |needs| format!("needs {} {}; ", needs.workspace_bytes, needs.launches),
        );
        (numbers, answer + &printed(&plan))
    }
}

/// Adds that many `calls` to a `script`, and gives what each should print.
fn write_calls(
    script: &mut String,
    draw: &mut Draw,
    target: Target,
    formats: &[Kernels; 2],
    calls: usize,
) -> Vec<(String, String)> {
    writeln!(script, "formats {} {}", formats[0].describe(), formats[1].describe()).unwrap();
    let (tiles, mut wanted) = (formats.each_ref().map(Kernels::tiles), Vec::new());
    for _ in 0..calls {
        let (limits, word) =
            (draw.limits(target), draw.among(&["gather", "matmul", "matmul", "layer", "layer", "layer"]));
        let has_experts = draw.one_in(if word == "gather" { 40 } else { 3 });
        let tensor = draw.tensor(has_experts);
        // It would take too many launches to print.
        let bytes = [tensor.rows, tensor.experts.max(1)].into_iter().fold(tensor.width.max(8192), u64::saturating_mul);
        if bytes / limits.max_buffer > 50 {
            continue;
        }
        // In C, only a layer's arguments have room for side tensors.
        let word = if word == "matmul" && formats[0].blocks.has_sides() { "layer" } else { word };
        let encoder = formats[0].encode.as_ref().filter(|_| word == "gather" && draw.one_in(2));
        let word = if encoder.is_some() { "encode" } else { word };
        let (numbers, answer) = match (word, encoder) {
            (_, Some(kernel)) => draw.encode(&limits, tensor, &formats[0].blocks, kernel),
            ("gather", _) => draw.gather(&limits, tensor, &formats[0]),
            ("matmul", _) => draw.matmul(&limits, tensor, &formats[0].products(0, &tiles[0])),
            _ => draw.layer(
                &limits,
                tensor,
                [0, 1].map(|which| (formats[which].records(), formats[which].products(1, &tiles[which]))),
            ),
        };
        let Limits { processors, max_groups, shared_bytes, max_buffer, binding_slack, ends_long_loops, spreads_tiles } =
            limits;
        let device = [
            processors.into(),
            max_groups.into(),
            shared_bytes.into(),
            max_buffer,
            binding_slack,
            ends_long_loops.into(),
            spreads_tiles.into(),
        ];
        let call = format!("{word} {} {}", line(&device), line(&numbers));
        writeln!(script, "{call}").unwrap();
        wanted.push((format!("{:?} on {target}: {call}", formats.each_ref().map(|kernels| kernels.codec)), answer));
    }
    wanted
}

#[test]
fn the_c_launcher_plans_as_the_runtime_does() {
    let Some(mut compiler) = compiler() else { return };
    let (out, sided) = (tempdir().unwrap(), Codec::of::<Sided>());
    let tree = Generator::new().target(Target::Metal).format("Q8_0").format(sided).generate().unwrap();
    tree.write(&out).unwrap();
    let kept =
        sources(&tree, ".").into_iter().filter(|path| !path.ends_with("device.cpp") && !path.ends_with("formats.cpp"));
    compiler.current_dir(&out).args(["-fsanitize=undefined", "-fno-sanitize-recover", "-o", "planner"]);
    output_of(compiler.args(kept).arg(fixture("planner.cpp")));

    let (mut draw, mut script, mut wanted) = (Draw(SmallRng::seed_from_u64(0)), String::new(), Vec::new());
    let [q4_k, q6_k, iq4_nl] = ["Q4_K", "Q6_K", "IQ4_NL"].map(|name| Codec::named(name).unwrap());
    let pairs = [([q4_k, q6_k], Order::Serial), ([iq4_nl, q4_k], Order::Ggml), ([sided, iq4_nl], Order::Serial)];
    for &target in Target::ALL {
        for (codecs, order) in pairs {
            let mut formats = codecs.map(|codec| Kernels::new(target, codec, order));
            formats[0].blocks.header = if codecs[0] == q4_k { draw.among(&[0, 4]) } else { 0 };
            for (failed, calls) in [(None, CALLS), (Some(0), CALLS / 10), (Some(2), CALLS / 10)] {
                formats.iter_mut().for_each(|kernels| kernels.failed = failed);
                wanted.extend(write_calls(&mut script, &mut draw, target, &formats, calls));
            }
        }
    }
    std::fs::write(out.path().join("script"), script).unwrap();
    let got = output_of(
        Command::new(out.path().join("planner")).stdin(std::fs::File::open(out.path().join("script")).unwrap()),
    );
    for (got, (call, wanted)) in got.lines().zip(&wanted) {
        assert_eq!(got, wanted, "{call}");
    }
    assert_eq!(got.lines().count(), wanted.len());
    let kernels = [
        "gather",
        "encode",
        "k_layer_matvec_ggml",
        "layer_matvec_2",
        "tiles_8",
        "tiles_16_short",
        "tiles_16_ggml",
        "layer_tiles_16",
        "layer_tiles_128",
        "experts_sort",
        "layer_sort",
        "quantise",
    ];
    let buffers = [" Output(2)", " Residual", " Side(0, 0)", " Side(2, 1)"];
    for word in kernels.into_iter().chain(buffers).chain(["error 4", "error 5", "error 8", "no 8"]) {
        assert!(got.matches(word).count() >= 10, "few calls gave {word}");
    }
    assert!(got.lines().any(|line| line.matches("_matvec ").count() > 6), "no tensor was far larger than a binding");
}
