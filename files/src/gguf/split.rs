//! Finding all shards of a split model from any one of them.

use std::fmt;
use std::path::{Path, PathBuf};

use super::error::{Cause, Error};
use super::shard::Shard;
use super::tensor::LayoutOf;
use super::value::Value;

/// Opens every shard of the model that `path` belongs to, in order. There is at least one.
pub(super) fn open_shards(path: &Path, layout_of: LayoutOf) -> Result<Vec<Shard>, Error> {
    let given = Shard::open(path, layout_of)?;
    let place = Place::of(&given)?;
    if place.count == 1 {
        return Ok(vec![given]);
    }
    let prefix = place.prefix_of(path).map_err(|cause| cause.in_file(path))?;
    let shards = (1..=place.count)
        .map(|number| {
            let place = Place { number, ..place };
            open_at(place, path.with_file_name(format!("{prefix}{}", place.suffix())), layout_of)
        })
        .collect::<Result<Vec<_>, _>>()?;
    check_tensor_total(&shards)?;
    Ok(shards)
}

fn open_at(place: Place, path: PathBuf, layout_of: LayoutOf) -> Result<Shard, Error> {
    if matches!(path.try_exists(), Ok(false)) {
        let Place { number, count } = place;
        return Err(Cause::MissingShard { number, count }.in_file(&path));
    }
    let shard = Shard::open(&path, layout_of)?;
    let claimed = Place::of(&shard)?;
    if claimed != place {
        let why = format!("its name says {place}, but its header says {claimed}");
        return Err(Cause::MismatchedShard(why).in_file(&path));
    }
    Ok(shard)
}

/// Catches shards of different models, or of different splits, that share a name.
fn check_tensor_total(shards: &[Shard]) -> Result<(), Error> {
    let total: usize = shards.iter().map(|shard| shard.tensors.len()).sum();
    for shard in shards {
        if let Some(claimed) = count_at::<usize>(shard, "split.tensors.count")?
            && claimed != total
        {
            let why = format!("it expects {claimed} tensors in all, but the shards hold {total}");
            return Err(Cause::MismatchedShard(why).in_file(&shard.path));
        }
    }
    Ok(())
}

fn count_at<T: TryFrom<i128>>(shard: &Shard, key: &str) -> Result<Option<T>, Error> {
    let count = shard.typed(key, "a valid count", Value::as_integer);
    count.map_err(|cause| cause.in_file(&shard.path))
}

/// Which shard a file is, counting from 1.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    number: u32,
    count: u32,
}

impl Place {
    fn of(shard: &Shard) -> Result<Self, Error> {
        // Merging shards leaves a count of 0 behind.
        let count = u32::from(count_at::<u16>(shard, "split.count")?.unwrap_or(0).max(1));
        let number = u32::from(count_at::<u16>(shard, "split.no")?.unwrap_or(0)) + 1;
        let place = Self { number, count };
        if count > 1 && number > count {
            let why = format!("its header says {place}");
            return Err(Cause::MismatchedShard(why).in_file(&shard.path));
        }
        Ok(place)
    }

    fn suffix(self) -> String {
        format!("-{:05}-of-{:05}.gguf", self.number, self.count)
    }

    /// The part of this shard's file name that all shards share.
    fn prefix_of(self, path: &Path) -> Result<&str, Cause> {
        let (Self { number, count }, suffix) = (self, self.suffix());
        path.file_name().and_then(|name| name.to_str()?.strip_suffix(&suffix)).ok_or(Cause::ShardName {
            number,
            count,
            suffix,
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "shard {} of {}", self.number, self.count)
    }
}
