//! The `quantloom` command.

fn main() -> std::process::ExitCode {
    quantloom::cli::main(&[])
}
