//! `tenbin-program`.

use std::{fmt::Display, process::ExitCode};

use clap::Parser;

functions! { tenbin_program =>
    fn exit_code(result: Result<(), impl Display>) -> ExitCode;
    fn parse[A: Parser]() -> A;
    fn start_log(noisy: &[&str]);
}
