//! The `occlum` command, with the host that users get.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    occlum_cli::main(occlum_host::run)
}
