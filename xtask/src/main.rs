//! `cargo xtask gen [--check]`: keeps the committed `targets/` equal to the default selection, and `tests/golden/`
//! to its samples.

mod golden;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use quantloom::{Error, Generator, Tree};

fn generate(check: bool) -> Result<ExitCode, Error> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    let update =
        |tree: &Tree, folder| if check { tree.compare(root.join(folder)) } else { tree.write(root.join(folder)) };
    let targets = Generator::new().generate()?;
    let golden = golden::generate(&targets)?;
    let changes = update(&targets, "targets")?.including("golden", update(&golden, "tests/golden")?);
    let stale = check && !changes.is_empty();
    let report = match (changes.is_empty(), check) {
        (true, _) => "targets/ and tests/golden/ are up to date.\n".to_owned(),
        (false, false) => changes.summary(),
        (false, true) => changes.summary() + "\n" + &changes.diff(),
    };
    // A reader such as `head` may leave early, which changes no verdict.
    let _ = std::io::stdout().write_all(report.as_bytes());
    if stale {
        eprintln!("error: the generated files are out of date: run `cargo xtask gen`");
    }
    Ok(if stale { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let outcome = match &arguments[..] {
        [task] if task == "gen" => generate(false),
        [task, flag] if task == "gen" && flag == "--check" => generate(true),
        _ => {
            eprintln!("usage: cargo xtask gen [--check]");
            return ExitCode::from(2);
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}
