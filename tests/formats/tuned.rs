//! A format keeps the schedules that a sweep has printed for it.

use quantloom::prelude::*;
use quantloom::{Error, Generator, Operation, Target};

const LINES: [&str; 2] = [
    "\u{feff}cuda,own_gather,64,4,coalesced,blocks_in_flight=1\r\n\r\ncuda,own_gather,128,4,coalesced,blocks_in_flight=2\r\n",
    "cuda,own_gather,128,4,sideways,",
];

#[derive(Layout)]
#[layout(bytes = 34)]
struct Own<const SWEEP: usize> {
    d: f16,
    qs: [u8; 32],
}

#[block_format]
impl<const SWEEP: usize> Format for Own<SWEEP> {
    const NAME: &str = "OWN";
    const GGUF_TYPE: u32 = 1000;
    const WEIGHTS: u32 = 32;
    const PARTNER: Option<Partner> = None;
    const TUNED: &str = LINES[SWEEP];

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        block.qs.u32(4 * quad)
    }
}

fn threads(codec: Codec, target: Target) -> Result<Option<u64>, Error> {
    let tree = Generator::new().target(target).format(codec).operation(Operation::Gather).generate()?;
    let manifest = tree.file(&format!("{target}/own/manifest.json")).unwrap();
    Ok(serde_json::from_slice::<serde_json::Value>(manifest).unwrap()["kernels"][0]["threads"].as_u64())
}

#[test]
fn the_last_line_for_a_target_wins() {
    let [tuned, other] = [Target::Cuda, Target::Hip].map(|target| threads(Codec::of::<Own<0>>(), target).unwrap());
    assert_eq!((tuned, other), (Some(128), Some(256)));
}

#[test]
fn a_bad_line_is_named() {
    let error = threads(Codec::of::<Own<1>>(), Target::Cuda).unwrap_err().to_string();
    assert!(error.contains("sideways"), "{error}");
}
