//! What matrix tiles mean.

use quantloom_dsl::ir::{self, MatrixTiles, PANEL_WORDS, PIECE, SharedTiles, Site};

use super::column::Active;
use super::execute::{Frame, Workgroup};

pub fn dot(a: &[u32], b: &[u32]) -> u32 {
    let sum = a.iter().zip(b).try_fold(0, |sum, (&a, &b)| ir::Ternary::Dot4.apply(a.into(), b.into(), sum));
    sum.expect("256 products fit an i32") as u32
}

fn float_dot(a: &[u32], b: &[u32]) -> u32 {
    a.iter().zip(b).map(|(&a, &b)| f32::from_bits(a) * f32::from_bits(b)).sum::<f32>().to_bits()
}

impl Workgroup<'_> {
    pub fn matrix_tiles(
        &mut self,
        frame: &Frame,
        active: Active,
        site: Site,
        tiles: &MatrixTiles,
    ) -> Result<(), String> {
        active.chunks(tiles.shape.threads as usize).try_for_each(|run| self.multiply_run(frame, run, site, tiles))
    }

    fn multiply_run(&mut self, frame: &Frame, active: Active, site: Site, tiles: &MatrixTiles) -> Result<(), String> {
        let [(target, sums), (held, a), (shared, b)] = [&tiles.sums, &tiles.a, &tiles.b].map(|at| frame.pointer(at));
        let (shape, memories) = (tiles.shape, &mut self.memories);
        let place = |thread| (b.get(thread), frame.view(&tiles.first).get(thread) as u32);
        let (start, first) = place(active[0]);
        let agrees =
            |&thread: &u32| thread / shape.threads == active[0] / shape.threads && place(thread) == (start, first);
        if active.len() != shape.threads as usize || !active.iter().all(agrees) {
            return Err(format!(
                "matrix tiles need whole runs of {} threads, with the same shared rows",
                shape.threads
            ));
        }
        if (first % 2 == 1 && shape.depth > 16) || first > (8 * shape.panels).saturating_sub(shape.depth / 16) {
            return Err(format!("matrix tiles cannot start at piece {first}"));
        }
        memories.check_alignment(shared, start, 4 * PANEL_WORDS)?;
        let (layout, words) = (shape.layout, shape.depth / 4);
        let (own, count) = (layout.columns(), 2 * layout.columns() * shape.across);
        let places = (0..8 * shape.across)
            .flat_map(|row| (0..words).map(move |word| shape.place(row, first + word / 4) + word % 4));
        // Several threads read each word, which two of them stand for.
        let read =
            |at: u64| memories.read(shared, active[1], at, 4).and_then(|_| memories.read(shared, active[0], at, 4));
        let columns = places.map(|word| start + u64::from(4 * word)).map(read).collect::<Result<Vec<_>, _>>()?;
        for (pair, down) in (0..shape.threads / layout.sharers).flat_map(|pair| (0..shape.down).map(move |i| (pair, i)))
        {
            let sharer = |share| active[layout.thread(pair, share) as usize];
            let is_aligned = |thread| memories.check_alignment(held, a.get(thread), PIECE.min(2 * words));
            (0..layout.sharers).map(sharer).try_for_each(is_aligned)?;
            let mut row = |row: u32| {
                let word = |word: u32| {
                    let (thread, piece) = (sharer(word % 4 / layout.words()), (down * words + word) / 4);
                    let index = 2 * (piece * layout.words() + word % layout.words()) + row;
                    memories.read(held, thread, a.get(thread) + u64::from(4 * index), 4)
                };
                (0..words).map(word).collect::<Result<Vec<_>, _>>()
            };
            let rows = [row(0)?, row(1)?];
            for (share, index) in (0..layout.sharers).flat_map(|share| (0..count).map(move |index| (share, index))) {
                let (row, column) =
                    (&rows[(index / own % 2) as usize], index / own / 2 * 8 + own * share + index % own);
                let (thread, sum) = (sharer(share), dot(row, &columns[column as usize * row.len()..]));
                memories.write(
                    site,
                    target,
                    thread,
                    sums.get(thread) + u64::from(4 * (down * count + index)),
                    4,
                    sum,
                )?;
            }
        }
        Ok(())
    }

    /// Any thread may do any part, which the race checks see as two readers and the last thread writing.
    pub fn shared_tiles(
        &mut self,
        frame: &Frame,
        active: Active,
        site: Site,
        tiles: &SharedTiles,
    ) -> Result<(), String> {
        let ((memory, _), threads, memories) = (frame.pointer(&tiles.memory), self.kernel.threads, &mut self.memories);
        if active.len() != threads as usize {
            return Err("shared tiles need the whole workgroup".into());
        }
        let read = |at: u64| memories.read(memory, 1, at, 4).and_then(|_| memories.read(memory, 0, at, 4));
        let sums_at = u64::from(4 * SharedTiles::sums_at(threads));
        let words = (0..sums_at).step_by(4).map(read).collect::<Result<Vec<_>, _>>()?;
        let (b, a) = words.split_at(SharedTiles::A_AT as usize);
        let [a, b] = [a, b].map(|rows| rows.chunks(SharedTiles::SIDE as usize));
        let sums = a.flat_map(|a| b.clone().map(move |b| float_dot(a, b)));
        sums.zip((sums_at..).step_by(4)).try_for_each(|(sum, at)| memories.write(site, memory, threads - 1, at, 4, sum))
    }
}
