//! What matrix tiles mean.

use quantloom_dsl::ir::{self, MatrixTiles, PANEL_WORDS, PIECE, SharedTiles, Site};

use super::column::Active;
use super::execute::{Frame, Workgroup};

fn dot(a: &[u32], b: &[u32]) -> u32 {
    let sum = a.iter().zip(b).try_fold(0, |sum, (&a, &b)| ir::Ternary::Dot4.apply(a.into(), b.into(), sum));
    sum.expect("256 products fit an i32") as u32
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
        let (words, count) = (shape.depth / 4, 4 * shape.across as usize);
        let places = (0..8 * shape.across)
            .flat_map(|row| (0..words).map(move |word| shape.place(row, first + word / 4) + word % 4));
        // Several threads read each word, which two of them stand for.
        let read =
            |at: u64| memories.read(shared, active[1], at, 4).and_then(|_| memories.read(shared, active[0], at, 4));
        let columns = places.map(|word| start + u64::from(4 * word)).map(read).collect::<Result<Vec<_>, _>>()?;
        for (team, pair) in active.chunks(4).flat_map(|team| (0..shape.down).map(move |pair| (team, pair))) {
            team.iter().try_for_each(|&thread| memories.check_alignment(held, a.get(thread), PIECE.min(2 * words)))?;
            let mut row = |row: u32| {
                let mut read = |thread, word: u32| memories.read(held, thread, a.get(thread) + u64::from(4 * word), 4);
                let word = |word: u32| read(team[word as usize % 4], pair * words / 2 + word / 4 * 2 + row);
                (0..words).map(word).collect::<Result<Vec<_>, _>>()
            };
            let rows = [row(0)?, row(1)?];
            for (member, &thread) in team.iter().enumerate() {
                for index in 0..count {
                    let (row, column) = (&rows[index / 2 % 2], index / 4 * 8 + 2 * member + index % 2);
                    let at = sums.get(thread) + 4 * (pair as usize * count + index) as u64;
                    memories.write(site, target, thread, at, 4, dot(row, &columns[column * row.len()..]))?;
                }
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
        let ((memory, _), threads, memories) = (frame.pointer(&tiles.0), self.kernel.threads, &mut self.memories);
        if active.len() != threads as usize {
            return Err("shared tiles need the whole workgroup".into());
        }
        let read = |at: u64| memories.read(memory, 1, at, 4).and_then(|_| memories.read(memory, 0, at, 4));
        let sums_at = u64::from(4 * SharedTiles::sums_at(threads));
        let words = (0..sums_at).step_by(4).map(read).collect::<Result<Vec<_>, _>>()?;
        let (b, a) = words.split_at(SharedTiles::A_AT as usize);
        let [a, b] = [a, b].map(|rows| rows.chunks(SharedTiles::ROW_WORDS as usize));
        let sums = a.flat_map(|a| b.clone().map(|b| dot(a, b)));
        sums.zip((sums_at..).step_by(4)).try_for_each(|(sum, at)| memories.write(site, memory, threads - 1, at, 4, sum))
    }
}
