//! Uses the generated module as an engine would.

#[allow(dead_code)]
mod kernels {
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}

use kernels::plan::{Argument, Fault, Gather, Matmul, Order, Tensor};
use kernels::{Format, Kind, Product, cuda, vulkan};

fn q8_0(formats: &'static [Format]) -> &'static Format {
    formats.iter().find(|format| format.name == "Q8_0").unwrap()
}

fn main() {
    let (on_cuda, on_vulkan) = (q8_0(cuda::FORMATS), q8_0(vulkan::FORMATS));
    assert!(!std::str::from_utf8(on_cuda.gather.unwrap().code).unwrap().contains("#include \""));

    // A grid keeps to its target's limit, by either route.
    let table = Tensor { rows: 151_936, width: 4096, ..Default::default() };
    let plan = on_vulkan.plan_gather(&vulkan::limits(40, 32 << 10), &Gather { table, ..Default::default() }).unwrap();
    assert_eq!((plan.launches[0].groups, on_vulkan.gather.unwrap().gather_groups(151_936, 4096)), (65_535, 65_535));

    // A kernel keeps to its device's shared memory.
    let weights = Tensor { rows: 14_336, width: 4096, ..Default::default() };
    let plan_in = |shared_bytes, tokens| on_cuda.plan_matmul(&cuda::limits(40, shared_bytes), Order::Serial, &Matmul { weights, tokens, ..Default::default() });
    let most_shared = |shared_bytes| plan_in(shared_bytes, 16).unwrap().launches.iter().map(|launch| launch.kernel.shared_bytes).max().unwrap();
    assert!(most_shared(99 << 10) > 90 << 10 && most_shared(90 << 10) <= 90 << 10);
    assert!(plan_in(64 << 10, 1).unwrap_err().to_string().contains("--shared-bytes 65536"));

    let limits = cuda::limits(132, 99 << 10);
    let broken = Matmul { weights: Tensor { width: 48, ..weights }, tokens: 1, ..Default::default() };
    assert_eq!(on_cuda.plan_matmul(&limits, Order::Serial, &broken).unwrap_err().fault, Fault::Shape);

    // Q and K share a launch, and V is of another format.
    let operand = |gguf_type, rows| {
        let weights = kernels::plan::Weights { rows, ..Default::default() };
        kernels::plan::Operand { weights, kernels: cuda::layers(gguf_type, Order::Serial).unwrap() }
    };
    let (layer, qkv) = (kernels::plan::Layer { width: 4096, tokens: 1, ..Default::default() }, [operand(2, 4096), operand(2, 1024), operand(8, 1024)]);
    let plan = kernels::plan::layer(&limits, &layer, &qkv).unwrap();
    assert_eq!(Vec::from_iter(plan.launches.iter().map(|launch| launch.kernel.entry)), ["q4_0_layer_matvec", "q8_0_layer_matvec"]);
    assert_eq!(plan.launches[0].argument("second_rows"), Argument::U32(1024));
    assert_eq!(plan.launches[0].arguments().count(), 32);

    // Prints each launch, once the two routes have agreed on it: caller [TOKENS SLOTS ROWS WIDTH]...
    let numbers: Vec<usize> = std::env::args().skip(1).map(|number| number.parse().unwrap()).collect();
    for shape in numbers.chunks(4) {
        let [tokens, slots, rows, width] = shape.try_into().unwrap();
        let experts = if slots > 0 { 128 } else { 0 };
        let brief = on_cuda.matmul.as_ref().unwrap().plan(132, Product { tokens, experts, slots, rows, width, gated: false });
        let mut launches = Vec::from_iter(brief.quantise.map(|kernel| (kernel.entry, kernel.quantise_groups(tokens, width))));
        launches.extend(brief.sort.as_ref().map(|sort| (sort.kernel.entry, sort.groups)));
        launches.push((brief.kernel.entry, brief.groups));

        let weights = Tensor { rows: rows as u64, width: width as u64, experts: experts as u64, ..Default::default() };
        let call = Matmul { weights, tokens: tokens as u64, slots: (slots > 0).then_some(slots as u64), ..Default::default() };
        let plan = on_cuda.plan_matmul(&limits, Order::Serial, &call).unwrap();
        assert_eq!(launches, Vec::from_iter(plan.launches.iter().map(|launch| (launch.kernel.entry, launch.groups as usize))));
        if brief.quantise.is_some() {
            assert_eq!(plan.launches[0].argument("early"), Argument::U32(brief.early.into()));
            let batches = brief.sort.map_or(0, |sort| sort.bytes);
            assert_eq!(plan.workspace_bytes() as usize, tokens * kernels::quantised_row_bytes(width) + batches.next_multiple_of(16));
        }
        for launch in &plan.launches {
            for (argument, (name, kind)) in launch.arguments().zip(launch.kernel.parameters) {
                let fits = match argument {
                    Argument::Buffer(_) => matches!(kind, Kind::Input(_) | Kind::Output(_)),
                    Argument::Size(_) => *kind == Kind::Size,
                    Argument::U32(_) => *kind == Kind::U32,
                    Argument::F32(_) => *kind == Kind::F32,
                };
                assert!(fits, "{name} of {}", launch.kernel.entry);
            }
            println!("{} {}", launch.kernel.entry, launch.groups);
        }
    }
}
