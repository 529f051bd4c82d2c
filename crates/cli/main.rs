//! The `ferroseq` program, with nothing added.

fn main() -> std::process::ExitCode {
    ferroseq::main(ferroseq::train::Registry::default())
}
