//! The whole command line, with four more formats: `more-formats --help`.

fn main() -> std::process::ExitCode {
    quantloom::cli::main(more_formats::FORMATS)
}
