//! The files of the tables that a launch has to bind.

use quantloom_codegen::Program;
use quantloom_dsl::naming::{numbered, plain};

/// The tables that a folder's kernels bind, each with its file's stem. Tables may share a name and differ.
#[derive(Default)]
pub struct TableFiles(Vec<(&'static str, Vec<u32>, String)>);

impl TableFiles {
    /// The file of each table that `program` binds, in order.
    pub fn of(&mut self, Program { target, kernel, .. }: &Program) -> Vec<String> {
        let bound = kernel.tables().into_iter().filter(|_| target.facts().binds_tables);
        bound.map(|(id, words)| format!("{}.bin", self.stem(kernel.memories[id.0].name, words))).collect()
    }

    fn stem(&mut self, name: &'static str, words: &[u32]) -> String {
        if let Some((.., stem)) = self.0.iter().find(|known| known.0 == name && known.1 == words) {
            return stem.clone();
        }
        // A table's name is any text of the user's.
        let stem = numbered(&plain(name), |stem| self.0.iter().any(|known| known.2 == stem));
        self.0.push((name, words.to_vec(), stem.clone()));
        stem
    }
}
