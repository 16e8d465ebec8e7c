//! Results larger than the command holds at once, which is 2²¹ values, and requests larger than memory.

use quantloom::Order;
use quantloom::gguf::Writer;
use quantloom::runtime::{Element, Samples};
use quantloom_files::npy;

use crate::answer_key::{self, assert_bits, codec};
use crate::command_line::Folder;
use crate::common;

const BATCH: usize = 1 << 21;

fn samples() -> Samples<'static> {
    Samples::new(Box::leak(Box::new(common::open(<_>::default()).unwrap())), 13)
}

/// Writes `w.gguf`, with a Q8_0 tensor `w` whose blocks repeat only every 1,009, and returns them.
fn model(folder: &Folder, shape: &[usize]) -> Vec<u8> {
    let pool = samples().tame_blocks(codec("Q8_0"), 1009).unwrap();
    let blocks: Vec<_> = pool.into_iter().cycle().take(shape.iter().product::<usize>() / 32 * 34).collect();
    let shape = Vec::from_iter(shape.iter().map(|&size| size as u64));
    Writer::new().tensor("w", 8, &shape, &blocks).write(folder.path("w.gguf")).unwrap();
    blocks
}

#[test]
fn a_gather_is_whole_across_batches_of_rows_and_of_a_rows_blocks() {
    let folder = Folder::new();
    for (rows, width) in [(BATCH / 4000 + 3, 4000), (2, BATCH + 96)] {
        let blocks = model(&folder, &[rows, width]);
        let (whole, _) = folder.result("gather w.gguf w");
        assert_eq!(whole.shape, [rows, width]);
        assert_bits(&whole.bytes, &answer_key::dequantise(codec("Q8_0"), &blocks), Element::F32, width);

        let ids = Vec::from_iter((0..rows).map(|slot| ((slot * slot + 1) % rows) as i64));
        folder.write_ids("ids.npy", &[rows], &ids);
        let (chosen, _) = folder.result("gather w.gguf w --ids ids.npy");
        assert_bits(&chosen.bytes, &answer_key::gather(codec("Q8_0"), &blocks, width, &ids), Element::F32, width);
    }
}

#[test]
fn a_product_is_whole_across_batches_of_tokens() {
    let (folder, width, slots) = (Folder::new(), 4000, 2);
    let (tokens, blocks) = (BATCH / width + 3, model(&folder, &[5, 1, width]));
    let x = samples().activations(tokens * width);
    npy::write(folder.path("x.npy"), &[tokens, width], npy::Element::F32, &Element::F32.encode(&x)).unwrap();
    let ids = Vec::from_iter((0..tokens * slots).map(|job| [4, 0, 3, 3, 0, 4, 1][job % 7]));
    folder.write_ids("ids.npy", &[tokens, slots], &ids);

    let all = answer_key::product(codec("Q8_0"), Order::Serial, &blocks, &x, width);
    let want = Vec::from_iter(ids.iter().enumerate().map(|(job, &id)| all[job / slots * 5 + id as usize]));
    let (got, _) = folder.result("matmul w.gguf w --input x.npy --experts ids.npy");
    assert_eq!(got.shape, [tokens, slots, 1]);
    assert_bits(&got.bytes, &want, Element::F32, "the product");
}

#[cfg(target_os = "linux")]
#[test]
fn what_cannot_be_allocated_is_an_error() {
    let (folder, rows) = (Folder::new(), 1 << 18);
    let model = Writer::new().sparse_tensor("w", 2, &[rows, 4096], rows * 128 * 18, &[]);
    model.write(folder.path("large.gguf")).unwrap();
    npy::write(folder.path("x.npy"), &[4096], npy::Element::F32, &[0; 4 * 4096]).unwrap();
    folder.write_ids("ids.npy", &[1 << 28], &[]);
    std::fs::File::options().write(true).open(folder.path("ids.npy")).unwrap().set_len(3 << 30).unwrap();
    for line in ["matmul large.gguf w --input x.npy", "gather model.gguf token_embd.weight --ids ids.npy"] {
        let output = folder.shell("ulimit -d 400000; RAYON_NUM_THREADS=2 \"$0\" $1 --out new.npy", line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains("no memory for"), "{line}: {message}");
        assert!(!folder.path("new.npy").exists());
    }
}
