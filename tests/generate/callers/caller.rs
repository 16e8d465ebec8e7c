//! Prints the launches that the generated module plans: `caller PROCESSORS [TOKENS SLOTS ROWS WIDTH]...`.

#[allow(dead_code)]
mod kernels {
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}

fn main() {
    let numbers: Vec<usize> = std::env::args().skip(1).map(|number| number.parse().unwrap()).collect();
    let format = kernels::cuda::FORMATS.iter().find(|format| format.name == "Q8_0").unwrap();
    let gather = format.gather.unwrap();
    assert!(!std::str::from_utf8(gather.code).unwrap().contains("#include \""));
    for shape in numbers[1..].chunks(4) {
        let [tokens, slots, rows, width] = shape.try_into().unwrap();
        println!("{} {}", gather.entry, gather.gather_groups(tokens, width));
        let product = kernels::Product { tokens, experts: if slots > 0 { 128 } else { 0 }, slots, rows, width, gated: false };
        let plan = format.matmul.as_ref().unwrap().plan(numbers[0], product);
        if let Some(quantise) = plan.quantise {
            println!("{} {}", quantise.entry, quantise.quantise_groups(tokens, width));
        }
        if let Some(sort) = &plan.sort {
            println!("{} {}", sort.kernel.entry, sort.groups);
        }
        println!("{} {}", plan.kernel.entry, plan.groups);
        if plan.quantise.is_some() && plan.early {
            println!("early");
        }
        if let Some(sort) = &plan.sort {
            println!("{} bytes of batches", sort.bytes);
        }
    }
}
