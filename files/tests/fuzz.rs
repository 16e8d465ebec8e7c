//! Damages valid files at random. A reader may refuse one, but not panic or overreach.
//!
//! The seed is fixed. Set `PROPTEST_CASES` for a longer run.

use std::fs;
use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use quantloom_files::gguf::{BlockLayout, Metadata, Model, Value, Writer};
use quantloom_files::npy::{self, Element};
use tempfile::tempdir;

/// Bytes to overwrite, and perhaps a point at which to cut the file.
#[derive(Debug)]
struct Damage {
    patches: Vec<(Index, Vec<u8>)>,
    cut: Option<Index>,
}

impl Damage {
    /// Damages the file, and returns what it then holds.
    fn apply(&self, path: &Path) -> Vec<u8> {
        let mut bytes = fs::read(path).unwrap();
        for (at, patch) in &self.patches {
            let at = at.index(bytes.len());
            bytes[at..].iter_mut().zip(patch).for_each(|(old, new)| *old = *new);
        }
        if let Some(cut) = self.cut {
            bytes.truncate(cut.index(bytes.len()));
        }
        fs::write(path, &bytes).unwrap();
        bytes
    }
}

fn damage() -> impl Strategy<Value = Damage> {
    let extremes = &[0, 1 << 31, 1 << 32, 1 << 60, 1 << 63, u64::MAX];
    let patch = prop_oneof![
        vec(any::<u8>(), 1),
        vec(0..14u8, 1),
        vec(select(b"0123456789-,()'<>fiu"), 1..3),
        select(extremes).prop_map(|size| size.to_le_bytes().to_vec()),
    ];
    (vec((any::<Index>(), patch), 1..4), prop::option::weighted(0.2, any::<Index>()))
        .prop_map(|(patches, cut)| Damage { patches, cut })
}

fn config() -> ProptestConfig {
    let default = ProptestConfig::default();
    let cases = default.cases.max(1000);
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..default }
}

fn valid_model() -> Writer {
    let data: Vec<u8> = (1..=72).collect();
    Writer::new()
        .alignment(8)
        .shard(1, 1, 3)
        .metadata("tokens", Metadata::array(["a", "bc"]))
        .metadata("nested", Metadata::array([Metadata::array([1.5f32, 2.5])]))
        .tensor("a", 2, &[2, 64], &data)
        .tensor("b", 0, &[1, 2, 3], &data[..24])
        .tensor("c", 213, &[4], &data[..5])
}

fn layout_of(type_id: u32) -> Option<BlockLayout> {
    (type_id == 2).then_some(BlockLayout { weights: 32, bytes: 18 })
}

fn is_complete(value: Value) -> bool {
    let Some(array) = value.as_array() else {
        return true;
    };
    array.iter().filter(|&element| is_complete(element)).count() == array.len()
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_damaged_model_yields_only_its_own_bytes(damage in damage()) {
        let folder = tempdir()?;
        let path = folder.path().join("m.gguf");
        valid_model().write(&path)?;
        let file = damage.apply(&path);
        for opened in [Model::open(&path, layout_of), Model::open_header(&path, layout_of)] {
            let model = match opened {
                Ok(model) => model,
                Err(error) => {
                    prop_assert!(!error.to_string().contains(char::is_control));
                    continue;
                }
            };
            prop_assert!(model.keys().all(|key| model.metadata(key).is_some_and(is_complete)));
            for tensor in model.tensors() {
                let Ok(data) = model.data(tensor) else { continue };
                prop_assert_eq!(Some(data.len() as u64), tensor.bytes);
                prop_assert!(data.is_empty() || file.windows(data.len()).any(|part| part == data));
            }
        }
    }

    #[test]
    fn a_damaged_array_has_the_length_of_its_shape(damage in damage()) {
        let folder = tempdir()?;
        let path = folder.path().join("a.npy");
        npy::write(&path, &[2, 3], Element::Bf16, &[1; 12])?;
        damage.apply(&path);
        if let Ok(floats) = npy::read_floats(&path) {
            let count: usize = floats.shape.iter().product();
            prop_assert_eq!(floats.bytes.len(), count * floats.element.bytes());
        }
        if let Ok(ids) = npy::read_ids(&path) {
            prop_assert_eq!(ids.values.len(), ids.shape.iter().product::<usize>());
        }
    }
}
