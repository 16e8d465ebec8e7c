//! Bad input to the command: an error that names the cause, and nothing of the user's lost.

use std::fs;
use std::process::{Command, Output};

use quantloom::gguf::Writer;
use quantloom::runtime::{Element, Samples};
use quantloom_files::npy;
use tempfile::TempDir;

use crate::answer_key::{self, assert_bits, codec};
use crate::common;

/// A folder with `model.gguf`, and rows of 32 and 48 activations.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        let model = Writer::new()
            .tensor("token_embd.weight", 2, &[4, 32], &[0x11; 4 * 18])
            .tensor("experts", 2, &[2, 4, 32], &[0x11; 8 * 18])
            .tensor("norm", 0, &[32], &[0; 128])
            .tensor("activations", 15, &[1, 256], &[0; 292]);
        model.write(folder.path("model.gguf")).unwrap();
        for width in [32, 48, 256] {
            npy::write(folder.path(&format!("x{width}.npy")), &[1, width], npy::Element::F32, &vec![0; 4 * width])
                .unwrap();
        }
        folder
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quantloom"));
        command.args(line.split(' ')).current_dir(&self.0).env("QUANTLOOM_CACHE", common::options().cache.unwrap());
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// Runs a shell's `script`, in which `$0` is the command and `$1` is `line`.
    #[cfg(unix)]
    pub fn shell(&self, script: &str, line: &str) -> Output {
        let mut shell = Command::new("sh");
        shell.args(["-c", script, env!("CARGO_BIN_EXE_quantloom"), line]).current_dir(&self.0).output().unwrap()
    }

    pub fn write_ids(&self, name: &str, shape: &[usize], ids: &[i64]) {
        let header = format!("{{'descr': '<i8', 'fortran_order': False, 'shape': {shape:?}}}\n");
        let data = Vec::from_iter(ids.iter().flat_map(|id| id.to_le_bytes()));
        let length = (header.len() as u16).to_le_bytes();
        fs::write(self.path(name), [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), &data].concat()).unwrap();
    }

    /// The array that `line` writes, and what it says on stderr.
    #[track_caller]
    pub fn result(&self, line: &str) -> (npy::Floats, String) {
        let output = self.run(&format!("{line} --out result.npy"));
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "`{line}` said: {message}");
        (npy::read_floats(self.path("result.npy")).unwrap(), message)
    }

    pub fn contents(&self) -> std::collections::BTreeMap<std::path::PathBuf, Vec<u8>> {
        let paths = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
    }

    /// Asserts that `line` exits with `code`, says `cause`, and leaves every file as it was.
    #[track_caller]
    pub fn assert_refuses(&self, line: &str, code: i32, cause: &str) {
        let before = self.contents();
        let output = self.run(line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "`{line}` said: {message}");
        assert!(message.contains(cause), "`{line}` should mention {cause:?}, and said: {message}");
        assert!(self.contents() == before, "`{line}` changed the folder");
    }
}

#[test]
fn an_error_names_its_cause_and_changes_no_file() {
    let folder = Folder::new();
    let whole = fs::read(folder.path("model.gguf")).unwrap();
    fs::write(folder.path("cut.gguf"), &whole[..whole.len() - 1]).unwrap();
    fs::write(folder.path("pointer.gguf"), "version https://git-lfs.github.com/spec/v1\nsize 1\n").unwrap();
    fs::write(folder.path("old.npy"), "an earlier result").unwrap();
    let cases = [
        ("gather absent.gguf token_embd.weight --ids 0", 1, "absent.gguf"),
        ("gather cut.gguf activations --ids 0", 1, "truncated"),
        ("gather pointer.gguf token_embd.weight --ids 0", 1, "LFS"),
        ("gather model.gguf token_embed.weight --ids 0", 1, "token_embd.weight"),
        ("matmul model.gguf norm --input x32.npy", 1, "not a quantised format"),
        ("gather model.gguf token_embd.weight --ids 1,4", 1, "id 4 is out of range"),
        ("gather model.gguf token_embd.weight --ids -1", 1, "id -1 is out of range"),
        ("matmul model.gguf token_embd.weight --input x48.npy", 1, "48"),
        ("matmul model.gguf token_embd.weight --input absent.npy", 1, "absent.npy"),
        ("matmul model.gguf activations --input x256.npy", 1, "no dot product"),
        ("matmul model.gguf experts --input x32.npy", 1, "--experts"),
        ("matmul model.gguf experts --input x32.npy --experts 0,2", 1, "expert id 2 is out of range"),
        ("matmul model.gguf token_embd.weight --input x32.npy --up experts", 1, "one shape"),
        ("matmul model.gguf token_embd.weight", 2, "--input"),
        ("gather model.gguf token_embd.weight --ids 0 --dtype f64", 2, "f64"),
        ("gather model.gguf token_embd.weight --ids 0 --device abacus", 2, "abacus"),
    ];
    for (line, code, cause) in cases {
        for out in ["new.npy", "old.npy"] {
            folder.assert_refuses(&format!("{line} --out {out}"), code, cause);
        }
    }
    folder.assert_refuses("gather model.gguf token_embd.weight --out model.gguf", 1, "overwrite a model");
    folder.assert_refuses("gather model.gguf token_embd.weight --out absent/new.npy", 1, "absent/new.npy");
}

#[test]
fn tensors_that_cannot_be_read_are_named_and_the_others_are_used() {
    let (folder, blocks) = (Folder::new(), Vec::from_iter(0..2 * 18));
    let model = Writer::new()
        .tensor("video", 0, &[2, 1, 1, 2, 2], &[0; 32])
        .tensor("convolution", 8, &[8, 4, 3, 3], &[0; 9 * 34])
        .tensor("new", 213, &[4], &[0; 4])
        .tensor("w", 2, &[2, 32], &blocks);
    model.write(folder.path("odd.gguf")).unwrap();
    // A fork stores 128 weights of type 42 in 34 bytes, where ggml takes 36.
    let forked = model.tensor("forked", 42, &[16, 128], &[0; 16 * 34]).tensor("norm", 0, &[32], &[0; 128]);
    forked.write(folder.path("forked.gguf")).unwrap();

    let want = answer_key::dequantise(codec("Q4_0"), &blocks);
    assert_bits(&folder.result("gather forked.gguf w").0.bytes, &want, Element::F32, "w");
    for (tensor, cause) in [
        ("video", "5 dimensions"),
        ("convolution", "rows of 3 weights"),
        ("new", "unknown type 213"),
        ("forked", "\"forked\" overlaps \"norm\""),
    ] {
        folder.assert_refuses(&format!("gather forked.gguf {tensor} --out new.npy"), 1, cause);
    }
    let report = |line: &str, code, lines: &[&str]| {
        let output = folder.run(line);
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.code() == Some(code) && lines.iter().all(|line| text.contains(line)), "{line}: {text}");
    };
    let left_out = ["unknown type 213 (no format has this type): new", "not whole blocks): convolution", ": video"];
    report("verify odd.gguf", 0, &left_out);
    report("verify forked.gguf", 1, &["forked: FAILED", "overlaps", "1 tensors match the oracle, 1 do not"]);
    report("residency forked.gguf", 0, &["unreadable: tensor \"forked\" overlaps"]);
}

#[test]
fn a_tensor_with_room_to_spare_is_read_with_a_warning() {
    let folder = Folder::new();
    let model = Writer::new().tensor("loose", 2, &[1, 32], &[0; 96]).tensor("padded", 2, &[1, 32], &[0; 18]);
    model.tensor("last", 0, &[1], &[0; 4]).write(folder.path("gap.gguf")).unwrap();
    assert!(folder.result("gather gap.gguf loose").1.contains("64 unused bytes follow tensor \"loose\""));
    assert_eq!(folder.result("gather gap.gguf padded").1, "");
}

#[test]
fn printed_ids_keep_their_shape() {
    let (folder, blocks) = (Folder::new(), Vec::from_iter(0..4 * 18));
    Writer::new().tensor("w", 2, &[4, 32], &blocks).write(folder.path("rows.gguf")).unwrap();
    let (got, _) = folder.result("gather rows.gguf w --ids [[3]\n[1]]");
    assert_eq!(got.shape, [2, 1, 32]);
    assert_bits(&got.bytes, &answer_key::gather(codec("Q4_0"), &blocks, 32, &[3, 1]), Element::F32, "the rows");
    assert_eq!(folder.result("gather rows.gguf w --ids []").0.shape, [0, 32]);
    assert_eq!(folder.result("matmul model.gguf experts --input x32.npy --experts [[1,0]]").0.shape, [1, 2, 4]);
    assert_eq!(folder.result("matmul model.gguf experts --input x32.npy --experts [[]]").0.shape, [1, 0, 4]);
}

#[test]
fn a_limit_of_zero_gives_zeros_and_a_warning() {
    let folder = Folder::new();
    npy::write(folder.path("x.npy"), &[32], npy::Element::F32, &Element::F32.encode(&[-1.0; 32])).unwrap();
    let product = |limit| {
        let line = "matmul model.gguf token_embd.weight --up token_embd.weight --input x.npy --limit";
        let (result, message) = folder.result(&format!("{line} {limit}"));
        (
            Element::F32.decode(&result.bytes) == [0.0; 4],
            message.contains("--limit 0 makes every result of SwiGLU zero"),
        )
    };
    assert_eq!([product("0"), product("0.0"), product("7")], [(true, true), (true, true), (false, false)]);
}

#[test]
fn a_closed_stderr_changes_no_exit_code() {
    let folder = Folder::new();
    for (line, code) in [
        ("gather absent.gguf w --out new.npy", 1),
        ("gather --abacus", 2),
        ("matmul model.gguf experts --up experts --experts 0 --input x32.npy --limit 0 --verbose --out new.npy", 0),
        ("bench --codec q4_0 --workload gather:8x64x2", 0),
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(folder.command(line).stderr(closed).output().unwrap().status.code(), Some(code), "{line}");
    }
}

#[test]
fn bench_reports_each_workload_that_suits_a_format_and_refuses_a_misspelt_one() {
    let folder = Folder::new();
    let workloads = ["gather:8x64x2", "matmul:8x64x1+1", "read:8x64x1"];
    let output = folder.run(&format!("bench --device cpu --csv --codec q4_0,q4_k --workload {}", workloads.join(",")));
    let report = String::from_utf8(output.stdout).unwrap();
    let rows: Vec<_> = report.lines().skip(1).map(|line| line.rsplit_once(',').unwrap()).collect();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.0)), workloads.map(|name| format!("Q4_0,{name}")));
    assert!(rows.iter().all(|(_, time)| time.parse::<f64>().is_ok_and(f64::is_finite)), "{report}");
    for workload in ["read:8x64x2", "matmul:0x64x1", "matmul:8x64x1+16", "decode"] {
        folder.assert_refuses(&format!("bench --device cpu --workload {workload}"), 2, "is not a workload");
    }
}

#[test]
fn bench_says_why_it_measured_nothing() {
    let folder = Folder::new();
    for (line, cause) in [
        (
            "--codec q4_k --workload gather:8x64x2",
            "Q4_K on gather:8x64x2: rows of 64 weights are not whole blocks of 256",
        ),
        ("--codec q8_k --workload matmul:8x256x1", "Q8_K on matmul:8x256x1: the format has no dot product"),
        ("--codec q8_k --workload gather:8x256x1 --sweep matvec", "Q8_K: it has no kernel \"matvec\""),
    ] {
        folder.assert_refuses(&format!("bench {line}"), 1, cause);
    }
}

#[test]
fn the_reader_neither_divides_by_zero_nor_wraps() {
    let folder = Folder::new();
    Writer::new().alignment(0).tensor("t", 2, &[1, 32], &[0; 18]).write(folder.path("zero.gguf")).unwrap();
    folder.assert_refuses("gather zero.gguf t --ids 0 --out out.npy", 1, "alignment");

    // Four f32 tensors of 2^62 bytes each, whose sizes add up to zero in 64 bits.
    let huge = |writer: Writer, name| writer.sparse_tensor(name, 0, &[1 << 30, 1 << 30], 1 << 62, &[]);
    let header = ["a", "b", "c", "d"].into_iter().fold(Writer::new(), huge).tensor("t", 2, &[1, 32], &[0; 18]).header();
    fs::write(folder.path("wraps.gguf"), [header, vec![0; 64]].concat()).unwrap();
    folder.assert_refuses("gather wraps.gguf t --ids 0 --out out.npy", 1, "wraps.gguf");
}

#[test]
fn a_few_rows_are_gathered_from_a_27_gib_file() {
    let (folder, codec, rows, size) = (Folder::new(), codec("IQ4_NL"), 320_000_000, 90);
    let ids: [u64; 5] = [rows - 1, 0, (1 << 32) / size, (1 << 32) / size + 1, (5 << 32) / size];
    let blocks = Samples::new(&common::open(<_>::default()).unwrap(), 12).tame_blocks(codec, 5 * ids.len()).unwrap();
    let pieces: Vec<_> = ids.iter().map(|id| id * size).zip(blocks.chunks(size as usize)).collect();
    let model = Writer::new().sparse_tensor("table", codec.gguf_type(), &[rows, 160], rows * size, &pieces);
    model.write(folder.path("large.gguf")).unwrap();

    let list = ids.map(|id| id.to_string()).join(",");
    let output = folder.run(&format!("gather large.gguf table --ids {list} --out rows.npy"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let got = npy::read_floats(folder.path("rows.npy")).unwrap();
    assert_eq!(got.shape, [5, 160]);
    assert_bits(&got.bytes, &answer_key::dequantise(codec, &blocks), Element::F32, "the rows");
}
