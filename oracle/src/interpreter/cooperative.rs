//! What cooperative tiles mean.

use quantloom_dsl::ir::{COOPERATIVE_COLUMNS, COOPERATIVE_DEPTH, COOPERATIVE_ELEMENTS, COOPERATIVE_ROWS};
use quantloom_dsl::ir::{COOPERATIVE_THREADS, Cooperative, Elements, Operand, PIECE, Site};

use super::column::Active;
use super::execute::{Frame, Workgroup};
use super::tiles::dot;

/// The row and column of a thread's `element`. No device has this order, so a kernel that relies on one shows it.
fn place(thread: u32, element: u32) -> (u32, u32) {
    let index = (thread * COOPERATIVE_ELEMENTS + element) * 37 % (COOPERATIVE_ROWS * COOPERATIVE_COLUMNS);
    (index / COOPERATIVE_COLUMNS, index % COOPERATIVE_COLUMNS)
}

impl Workgroup<'_> {
    pub fn cooperative(
        &mut self,
        frame: &Frame,
        active: Active,
        site: Site,
        tiles: &Cooperative,
    ) -> Result<(), String> {
        let (target, to) = frame.pointer(&tiles.to);
        let (rows, columns) = (tiles.down * COOPERATIVE_ROWS, COOPERATIVE_COLUMNS);
        for run in active.chunks(COOPERATIVE_THREADS as usize) {
            let mut read = |from, count, pitch, words| self.read_rows(frame, run, from, (count, pitch, words));
            let (a, b) = match &tiles.elements {
                Elements::ByRow(from) => (read(from, rows, 1, 1)?, Vec::new()),
                Elements::ByColumn(from) => (Vec::new(), read(from, columns, 1, 1)?),
                Elements::Dots { a, b, pitches } => {
                    let words = COOPERATIVE_DEPTH / 4;
                    (read(a, rows, pitches[0], words)?, read(b, columns, pitches[1], words)?)
                }
            };
            for &thread in run {
                for index in 0..tiles.down * COOPERATIVE_ELEMENTS {
                    let tile = index / COOPERATIVE_ELEMENTS;
                    let (row, column) = place(thread % COOPERATIVE_THREADS, index % COOPERATIVE_ELEMENTS);
                    let (row, column) = ((tile * COOPERATIVE_ROWS + row) as usize, column as usize);
                    let value = match tiles.elements {
                        Elements::ByRow(_) => a[row][0],
                        Elements::ByColumn(_) => b[column][0],
                        Elements::Dots { .. } => dot(&a[row], &b[column]),
                    };
                    self.memories.write(site, target, thread, to.get(thread) + u64::from(4 * index), 4, value)?;
                }
            }
        }
        Ok(())
    }

    /// Reads `count` rows of `words`. Several threads read each word, which two of them stand for.
    fn read_rows(
        &mut self,
        frame: &Frame,
        run: Active,
        from: &Operand,
        (count, pitch, words): (u32, u32, u32),
    ) -> Result<Vec<Vec<u32>>, String> {
        let ((memory, starts), memories) = (frame.pointer(from), &mut self.memories);
        let start = starts.get(run[0]);
        let agrees =
            |&thread: &u32| thread / COOPERATIVE_THREADS == run[0] / COOPERATIVE_THREADS && starts.get(thread) == start;
        if run.len() != COOPERATIVE_THREADS as usize || !run.iter().all(agrees) {
            return Err(format!(
                "cooperative tiles need whole runs of {COOPERATIVE_THREADS} threads, with the same rows"
            ));
        }
        memories.check_alignment(memory, start, PIECE)?;
        let mut read = |word: u32| {
            let at = start + u64::from(4 * word);
            memories.read(memory, run[1], at, 4).and_then(|_| memories.read(memory, run[0], at, 4))
        };
        (0..count).map(|row| (0..words).map(|word| read(row * pitch + word)).collect()).collect()
    }
}
