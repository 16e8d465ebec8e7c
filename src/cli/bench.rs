//! `quantloom bench`.

use std::fmt::Display;

use anyhow::{Context, ensure};
use quantloom_codecs::{Routine, Schedule};
use quantloom_dsl::{Machine, Unit};

use crate::Codec;
use crate::cli::{CodecArguments, DeviceArguments, Formats, print};
use crate::runtime::bench::{Bench, Work, Workload};
use crate::runtime::{Device, Evidence};

/// What a device that is not hardware is timed on, since the named workloads would take it hours.
const SMALL_WORKLOADS: [&str; 2] = ["gather:1024x1024x64", "matmul:256x1024x1"];

/// Times within this ratio are no further apart than two runs of one kernel.
const TIE: f64 = 1.015;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    device: DeviceArguments,
    #[command(flatten)]
    codecs: CodecArguments,
    /// A workload's name, or KIND:ROWSxWIDTHxCOUNT[+SKEW] with a KIND of gather, encode, matmul, ggml (that order),
    /// layer (with a residual), gated (half the rows are a gate) or experts.
    /// read:ROWSxWIDTHx1 only reads the weights, and dequantise:ROWSxWIDTHx1 decodes them to bf16.
    /// By default, every named workload on hardware and two small ones elsewhere
    #[arg(long = "workload", value_name = "WORKLOAD", value_delimiter = ',', value_parser = named)]
    workloads: Vec<(String, Workload)>,
    /// Print codec,workload,microseconds
    #[arg(long)]
    csv: bool,
    /// Quantise up to this many activations in a product's prologue
    #[arg(long, value_name = "COUNT")]
    fuse_up_to: Option<usize>,
    /// Time this kernel (such as gather, matvec, tiles_16 or layer_matvec) under each schedule, and print the winners as rows for the tuned table
    #[arg(long, value_name = "KERNEL", requires = "workloads")]
    sweep: Option<String>,
    /// A schedule to sweep, as a row of the tuned table has it: `256,2,staged,stages=2 spans_per_stage=1`. By default, a built-in list
    #[arg(long = "schedule", value_name = "SCHEDULE", requires = "sweep")]
    schedules: Vec<String>,
}

fn named(text: &str) -> Result<(String, Workload), crate::runtime::Error> {
    Ok((text.to_owned(), text.parse()?))
}

pub fn run(arguments: &Arguments, formats: &Formats) -> anyhow::Result<()> {
    let device = arguments.device.open()?;
    crate::cli::note(format_args!("{} ({})", device.info(), device.info().evidence));
    let workloads = match (&arguments.workloads[..], device.info().evidence) {
        ([], Evidence::Hardware) => Workload::NAMED.iter().map(|(name, _)| named(name)).collect::<Result<_, _>>()?,
        ([], _) => SMALL_WORKLOADS.into_iter().map(named).collect::<Result<_, _>>()?,
        (chosen, _) => chosen.to_vec(),
    };
    if arguments.csv {
        print("codec,workload,microseconds")?;
    }
    let (codecs, machine) = (arguments.codecs.chosen(formats), device.info().machine);
    let routines = Routine::on(&machine, &codecs);
    if arguments.sweep.is_some() {
        let candidates = routines.iter().map(|&routine| candidates(arguments, routine, &machine));
        device.prepare(
            candidates.collect::<anyhow::Result<Vec<_>>>()?.into_iter().flatten().filter_map(|(_, unit)| unit.ok()),
        );
    } else {
        device.prepare(routines.iter().filter_map(|routine| Some(routine.build_for(&machine).ok()?.0)));
    }
    let mut measured = 0;
    for codec in codecs {
        let (suitable, unsuitable): (Vec<_>, Vec<_>) =
            workloads.iter().partition(|(_, workload)| workload.suits(codec));
        for (name, workload) in unsuitable {
            left_out(format_args!("{} on {name}", codec.name()), misfit(workload, codec));
        }
        if suitable.is_empty() {
            continue;
        }
        let mut bench = Bench::new(&device, codec)?;
        bench.fuse_up_to = arguments.fuse_up_to;
        if let Some(kernel) = &arguments.sweep {
            measured += sweep(arguments, &device, &bench, codec, kernel, &suitable)?;
            continue;
        }
        measured += suitable.len();
        for (name, workload) in suitable {
            let (codec, time) = (codec.name(), bench.measure(workload)?);
            print(if arguments.csv {
                format!("{codec},{name},{time:.2}")
            } else {
                format!("{codec:<9} {name:<24} {time:>10.2} µs")
            })?;
        }
    }
    crate::cli::note_passed_over(&device);
    ensure!(measured > 0, "nothing was measured, for the reasons above");
    Ok(())
}

fn left_out(subject: impl Display, reason: impl Display) {
    crate::cli::note(format_args!("left out {subject}: {reason}"));
}

/// Why `workload` does not suit `codec`.
fn misfit(workload: &Workload, codec: Codec) -> String {
    let (width, block) = (workload.shape.width, codec.block_weights() as usize);
    if width.is_multiple_of(block) {
        format!("the format has no {}", if workload.work == Work::Encode { "encoder" } else { "dot product" })
    } else {
        format!("rows of {width} weights are not whole blocks of {block}")
    }
}

/// A schedule, with its kernel or the reason that the device can have none.
type Candidate = (Schedule, anyhow::Result<Unit>);

/// `routine` under each schedule to sweep.
fn candidates(arguments: &Arguments, routine: Routine, machine: &Machine) -> anyhow::Result<Vec<Candidate>> {
    let schedules = match &arguments.schedules[..] {
        _ if arguments.sweep != Some(routine.path().1) => Vec::new(),
        [] => Schedule::candidates(routine, machine),
        chosen => {
            let parse = |text: &String| {
                let schedule = Schedule::parse(text, routine).with_context(|| format!("--schedule {text:?}"))?;
                Ok(Schedule { instructions: machine.instructions, ..schedule })
            };
            chosen.iter().map(parse).collect::<anyhow::Result<_>>()?
        }
    };
    let build = |schedule: &Schedule| {
        let unit = routine.build(schedule)?;
        let (threads, shared) = (unit.kernel.threads, unit.kernel.shared_layout().1);
        ensure!(threads <= machine.threads, "it takes {threads} threads, and the device has {}", machine.threads);
        let room = machine.shared_bytes;
        ensure!(shared <= room, "it takes {shared} bytes of shared memory, and the device has {room}");
        Ok(unit)
    };
    Ok(schedules.into_iter().map(|schedule| (schedule, build(&schedule))).collect())
}

/// The winner is the fastest on the first workload. Among those that nearly tie, it has the least
/// product of all its times. Each schedule passes the gate first. Returns how many were timed.
fn sweep(
    arguments: &Arguments,
    device: &Device,
    bench: &Bench,
    codec: Codec,
    kernel: &str,
    workloads: &[&(String, Workload)],
) -> anyhow::Result<usize> {
    let routine = Routine::on(&device.info().machine, &[codec]).into_iter().find(|routine| routine.path().1 == kernel);
    let Some(routine) = routine else {
        left_out(codec.name(), format_args!("it has no kernel {kernel:?}"));
        return Ok(0);
    };
    let machine = device.info().machine;
    let mut results = Vec::new();
    for (schedule, unit) in candidates(arguments, routine, &machine)? {
        let Ok(unit) = unit.inspect_err(|reason| left_out(format_args!("{} {schedule}", routine.name()), reason))
        else {
            continue;
        };
        device.install(routine, schedule, device.compile(&unit)?)?;
        // The device would otherwise time a slower kernel in place of one that fails.
        device.check(routine, 0)?;
        let times = workloads.iter().map(|(_, workload)| bench.measure(workload)).collect::<Result<Vec<_>, _>>()?;
        crate::cli::note(format_args!("{} {schedule} {times:.2?}", routine.name()));
        results.push((times[0], times.iter().product::<f64>(), schedule));
    }
    let fastest = results.iter().map(|&(first, ..)| first).fold(f64::INFINITY, f64::min);
    let best = results.iter().filter(|(first, ..)| *first <= TIE * fastest).min_by(|a, b| a.1.total_cmp(&b.1));
    best.map_or(Ok(()), |(.., schedule)| print(format!("{},{},{schedule}", machine.name, routine.name())))?;
    Ok(results.len())
}
