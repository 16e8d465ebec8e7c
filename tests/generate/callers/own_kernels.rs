//! Runs the kernels of tests/generate/own.rs on this CPU, and prints each refusal.

#[allow(dead_code)]
mod kernels {
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}

use kernels::plan::{Error, Fault, Plan};
use kernels::{Buffers, Kernel, cpu_avx2};

extern "C" {
    fn custom_mixed(arguments: *const u64, group: u32, groups: u32);
    fn custom_broken(arguments: *const u64, group: u32, groups: u32);
    fn q4_k_last_weight(arguments: *const u64, group: u32, groups: u32);
    fn iq4_nl_last_weight(arguments: *const u64, group: u32, groups: u32);
}

fn run(plan: &Plan<&'static Kernel>, addresses: &Buffers<u64>) -> Result<(), Error> {
    for launch in &plan.launches {
        let entry = match launch.kernel.entry {
            "custom_mixed" => custom_mixed,
            "custom_broken" => custom_broken,
            "q4_k_last_weight" => q4_k_last_weight,
            _ => iq4_nl_last_weight,
        };
        let words = launch.words(addresses)?;
        // SAFETY: the words are the kernel's own parameters, and each buffer is as large as it needs.
        (0..launch.groups).for_each(|group| unsafe { entry(words.as_ptr(), group, launch.groups) });
    }
    Ok(())
}

fn range<T>(values: &mut [T]) -> (u64, u64) {
    (values.as_mut_ptr() as u64, std::mem::size_of_val(values) as u64)
}

fn main() -> Result<(), Error> {
    let limits = cpu_avx2::limits(1, u32::MAX);
    assert_eq!(cpu_avx2::OWN_KERNELS.len(), 4);
    for own in cpu_avx2::OWN_KERNELS {
        let verdict = own.self_test(&limits, |memory, plan, offsets| {
            let (base, _) = range(memory);
            run(plan, &Buffers::from_fn(|buffer| base + offsets[buffer]))
        });
        verdict.unwrap_or_else(|error| println!("{error}"));
    }

    let (mut input, mut output, mut integers) = ([9f32, 9.0, 1.0, -2.0, 0.5], [0f32; 3], [0i32; 3]);
    let (plan, buffers) = cpu_avx2::kernel_mixed(&limits, 2, 3, range(&mut input), -5, range(&mut output), 1.5, 2, range(&mut integers))?;
    run(&plan, &buffers)?;
    assert_eq!((output, integers), ([1.5, -3.0, 0.75], [-5, -4, -3]));

    // A block of IQ4_NL, whose scale is 2 and whose last weight is the last level.
    let (mut block, mut weight) = ([0u8; 18], [0f32]);
    (block[1], block[17]) = (0x40, 0xf0);
    let (table, result) = (range(&mut block), range(&mut weight));
    let last_weight = |gguf_type, groups, table| cpu_avx2::format_kernel_last_weight(&limits, gguf_type, groups, table, result);
    let (plan, buffers) = last_weight(20, 1, table)?;
    run(&plan, &buffers)?;
    assert_eq!(weight, [226.0]);

    assert!(last_weight(20, 0, table)?.0.launches.is_empty());
    assert_eq!(last_weight(8, 1, table).unwrap_err().fault, Fault::Unsupported);
    assert_eq!(last_weight(20, u32::MAX, table).unwrap_err().fault, Fault::TooLarge);
    assert_eq!(last_weight(20, 1, (table.0, 0)).unwrap_err().fault, Fault::Shape);
    let (plan, buffers) = last_weight(20, 1, (0, 18))?;
    assert!(run(&plan, &buffers).unwrap_err().message.contains("`table`"));
    Ok(())
}
