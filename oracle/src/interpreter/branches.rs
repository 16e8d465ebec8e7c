//! Which of a kernel's branches have been taken.

use std::collections::HashSet;
use std::sync::RwLock;

use quantloom_dsl::ir::{Block, Kernel, Site, StatementKind};

/// How control came to a block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Way {
    Entered,
    /// From its own end, as a loop's body.
    Repeated,
}

/// The branches that any thread has taken. A block is known by its address, so the kernels must stay where they are.
#[derive(Default)]
pub struct Branches(RwLock<HashSet<(usize, Way)>>);

/// One way out of an `if` or a `for`.
#[derive(Clone, Copy, Debug)]
pub struct Branch {
    /// The DSL line.
    pub site: Site,
    /// Which way, in words.
    pub way: &'static str,
    /// Whether it has been taken.
    pub is_taken: bool,
}

impl Branches {
    fn has(&self, block: &Block, way: Way) -> bool {
        self.0.read().expect("no holder panics").contains(&(std::ptr::from_ref(block).addr(), way))
    }

    pub(super) fn note(&self, block: &Block, way: Way) {
        if !self.has(block, way) {
            self.0.write().expect("no holder panics").insert((std::ptr::from_ref(block).addr(), way));
        }
    }

    /// Every branch of `kernel`, in a fixed order: each arm of an `if`, and the first and a later turn of a loop.
    pub fn of(&self, kernel: &Kernel) -> Vec<Branch> {
        let mut all = Vec::new();
        kernel.walk(&mut |statement| {
            let ways = match &statement.kind {
                StatementKind::If { then, otherwise, .. } => {
                    [("then", then, Way::Entered), ("else", otherwise, Way::Entered)]
                }
                StatementKind::For { body, .. } => {
                    [("first turn", body, Way::Entered), ("later turn", body, Way::Repeated)]
                }
                _ => return,
            };
            all.extend(ways.map(|(way, block, how)| Branch {
                site: statement.site,
                way,
                is_taken: self.has(block, how),
            }));
        });
        all
    }
}
