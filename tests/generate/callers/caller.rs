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
    let q4_0 = cuda::FORMATS.iter().find(|format| format.name == "Q4_0").unwrap();
    let on_a_t4 = |tokens| q4_0.plan_matmul(&cuda::limits(40, 64 << 10), Order::Serial, &Matmul { weights, tokens, ..Default::default() });
    assert!(on_a_t4(512).unwrap().launches.iter().all(|launch| launch.kernel.shared_bytes <= 64 << 10));
    assert!(on_a_t4(1).unwrap_err().to_string().contains("--shared-bytes 65536"));

    let limits = cuda::limits(132, 99 << 10);
    let broken = Matmul { weights: Tensor { width: 48, ..weights }, tokens: 1, ..Default::default() };
    assert_eq!(on_cuda.plan_matmul(&limits, Order::Serial, &broken).unwrap_err().fault, Fault::Shape);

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
            assert_eq!(plan.workspace_bytes as usize, tokens * kernels::quantised_row_bytes(width) + batches);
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
