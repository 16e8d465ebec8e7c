//! What a trial needs to know of a built-in kernel and its format.

use quantloom_codecs::plan::{self, Kernel, Limits, Plan};
use quantloom_codecs::{Codec, Routine};

use crate::error::Error;
use crate::host::Oracle;
use crate::portable::{Random, Subject, Tame, Trial};

/// The random blocks from which the tame ones are chosen.
const CANDIDATES: u32 = 256;

impl Tame {
    /// Finds them by decoding.
    pub fn new(oracle: &Oracle, codec: Codec) -> Result<Self, Error> {
        let size = codec.sample_bytes() as usize;
        // Each block's largest magnitude, as bits. NaN is above infinity.
        let peaks = |blocks: &[u8]| -> Result<Vec<u32>, Error> {
            let peak = |block: &[f32]| block.iter().map(|weight| weight.abs().to_bits()).max().unwrap_or(0);
            Ok(oracle.weights(codec, blocks)?.chunks(codec.block_weights() as usize).map(peak).collect())
        };
        let drawn = peaks(&(0..CANDIDATES).flat_map(|seed| Random::new(seed).bytes(size)).collect::<Vec<_>>())?;
        let mut ranked: Vec<u32> = (0..CANDIDATES).collect();
        ranked.sort_by_key(|&seed| drawn[seed as usize].abs_diff(1f32.to_bits()));

        // Between them, these changes move any exponent far. The last also shows one that is far below its neighbours.
        let model = Random::new(ranked[0]).bytes(size);
        let changed = |at: usize| {
            [!model[at], model[at] ^ 0x55, 0x7b].map(|byte| [&model[..at], &[byte], &model[at + 1..]].concat()).concat()
        };
        let probes: Vec<u8> = (0..size).flat_map(changed).collect();
        let is_near = |peak: &u32| peak.abs_diff(drawn[ranked[0] as usize]) < 5 << 23;
        let free = peaks(&probes)?.chunks(3).map(|peaks| peaks.iter().all(is_near)).collect();
        Ok(Self { seeds: std::array::from_fn(|rank| ranked[rank]), free })
    }
}

impl Trial {
    /// The other kernels that it launches before `routine`, which have trials of their own.
    pub fn helpers(&self, routine: Routine) -> Vec<Routine> {
        let quantise = routine.codec().and_then(|codec| codec.partner()).map(Routine::Quantise);
        match routine {
            Routine::Gather(_) | Routine::Encode(_) | Routine::Quantise(_) | Routine::Sort(_) => Vec::new(),
            Routine::Matvec(..) | Routine::Pairs(..) => quantise.filter(|_| !self.is_fused).into_iter().collect(),
            Routine::Tiles(.., form) => {
                quantise.into_iter().chain((self.tensor.experts > 0).then_some(Routine::Sort(form))).collect()
            }
        }
    }

    /// What it is of. `find` gives `routine` and its helpers.
    pub(super) fn subject<'a, K: Copy>(&self, routine: Routine, find: impl Fn(Routine) -> K) -> Subject<'a, K> {
        match routine {
            Routine::Gather(codec) => Subject::Gather(codec.blocks(), find(routine)),
            Routine::Encode(codec) => Subject::Encode(codec.blocks(), find(routine)),
            Routine::Quantise(_) => Subject::Quantise(find(routine)),
            Routine::Sort(_) => Subject::Sort(find(routine)),
            Routine::Matvec(codec, ..) | Routine::Pairs(codec, _) | Routine::Tiles(codec, ..) => {
                let helpers = self.helpers(routine);
                let [quantise, sort] = [0, 1].map(|index| helpers.get(index).copied().map(&find));
                Subject::Product(codec.products(quantise, find(routine), sort, &[]))
            }
        }
    }

    /// Its launches on a `device`. `find` gives `routine` and its helpers.
    pub fn plan<K: Kernel>(
        &self,
        routine: Routine,
        device: &Limits,
        find: impl Fn(Routine) -> K,
    ) -> Result<Plan<K>, plan::Error> {
        self.launches(&self.subject(routine, find), device)
    }
}
