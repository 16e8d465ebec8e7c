//! Every command of the example knows its format.

use std::process::{Command, Output};

use quantloom::gguf::Writer;
use tempfile::TempDir;

/// A folder with a model whose tensor `rows` has two blocks of Q3: 32 weights of -2, and 32 of 6.
fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let blocks = [&[0x00, 0x38][..], &[0; 12], &[0x00, 0x40], &[0xff; 12]].concat();
    let model = Writer::new().tensor("rows", 1000, &[2, 32], &blocks).tensor("other", 8, &[1, 32], &[0; 34]);
    model.write(folder.path().join("model.gguf")).unwrap();
    folder
}

fn run(folder: &TempDir, line: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_own-format"));
    command
        .args(line.split(' '))
        .current_dir(folder)
        .env("QUANTLOOM_CACHE", folder.path().join("cache"))
        .output()
        .unwrap()
}

/// Its lines, with their columns closed up.
fn lines(folder: &TempDir, line: &str) -> Vec<String> {
    let output = run(folder, line);
    assert!(output.status.success(), "`{line}` said: {}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[track_caller]
fn assert_prints(folder: &TempDir, line: &str, wanted: &str) {
    let lines = lines(folder, line);
    assert!(lines.iter().any(|line| line.contains(wanted)), "{wanted} in {lines:#?}");
}

#[test]
fn it_is_listed_generated_and_verified() {
    let folder = folder();
    assert_prints(&folder, "codecs", "Q3 1000 32 14 3.500 Q8_0");
    assert_prints(&folder, "verify --codec Q3", "q3_matvec: ok");

    let has = |format: &str| folder.path().join("out/cuda").join(format).join("gather.cu").exists();
    lines(&folder, "gen --target cuda --op gather --out out");
    assert!(has("q3") && has("q4_k"));
    lines(&folder, "gen --target cuda --op gather --out out --codec q3");
    assert!(has("q3") && !has("q4_k"));

    let output = run(&folder, "verify --codec q33");
    assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("adds [Q3]"));
}

#[test]
fn it_is_read_from_a_model() {
    let folder = folder();
    assert_prints(&folder, "residency model.gguf", "Q3 1 28 B 128 B quantised");
    assert_prints(&folder, "verify model.gguf", "rows Q3 [2, 32], 2 rows against cpu: ok");

    let ends_with = |file: &str, values: &[f32]| {
        let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        std::fs::read(folder.path().join(file)).unwrap().ends_with(&bytes)
    };
    lines(&folder, "gather model.gguf rows --ids 1,0 --out rows.npy");
    assert!(ends_with("rows.npy", [[6.0; 32], [-2.0; 32]].as_flattened()));

    // Q8_0 holds 32 equal values as 127s, under a 127th of that value as an f16: these for 6 and -2.
    let scales = [1548.0 / 32768.0, -1032.0 / 65536.0];
    lines(&folder, "matmul model.gguf rows --input rows.npy --out dots.npy");
    assert!(ends_with(
        "dots.npy",
        scales.map(|scale| [-2.0, 6.0].map(|weight| scale * weight * 32.0 * 127.0)).as_flattened()
    ));
}

#[test]
fn a_sweep_prints_its_row_for_the_tuned_table() {
    let rows = lines(&folder(), "bench --codec q3 --sweep gather --workload gather:4x32x2");
    assert!(matches!(&rows[..], [row] if row.starts_with("oracle,q3_gather,")), "{rows:?}");
}
