//! How a product overlaps the launches around it.
//!
//! Most start early, and wait for the previous launch before they read their input. Siblings that need launches of
//! their own all read one input. So the first lets the others start only once that is there, and they run beside it.

use super::arguments::Product;
use crate::plan::flag;
use crate::prelude::*;

/// A product's place among its siblings' launches. A bare one has none.
#[dsl]
pub struct Overlap {
    flags: Option<Val<u32>>,
}

#[dsl(inline)]
pub fn overlap_of(product: Product) -> Overlap {
    Overlap { flags: if let Some(layer) = product.layer { Some(layer.flags) } else { None } }
}

#[dsl(inline)]
impl Overlap {
    fn lacks(self, flag: u32) -> bool {
        if let Some(flags) = self.flags { flags & flag == 0 } else { true.lift() }
    }

    /// Lets the next launch start, unless it is a sibling's.
    pub fn release_early(self) {
        if self.lacks(flag::LEADS) {
            release_next_launch();
        }
    }

    /// Waits until the input has been written.
    pub fn await_input(self) {
        if self.lacks(flag::FOLLOWS) {
            await_previous_launch();
        }
    }

    /// Lets a sibling's launch start. The whole workgroup calls it, once the input has been written.
    pub fn release_late(self) {
        if self.flags.is_some() {
            release_next_launch();
        }
    }
}
