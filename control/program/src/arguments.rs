//! Man pages and completions, from a program's own arguments.

use std::{io, path::Path};

use clap::{Command, Parser, error::ErrorKind};
use clap_complete::Shell;

/// Parses the command line. `PROGRAM --write-manual FOLDER` instead writes the files that a
/// package installs, and exits.
pub fn parse<A: Parser>() -> A {
    if let [_, flag, folder] = &std::env::args_os().collect::<Vec<_>>()[..]
        && flag == "--write-manual"
    {
        if let Err(error) = write(A::command(), folder.as_ref()) {
            A::command().error(ErrorKind::Io, format!("{}: {error}", folder.display())).exit();
        }
        std::process::exit(0);
    }
    A::parse()
}

fn write(mut command: Command, folder: &Path) -> io::Result<()> {
    clap_mangen::generate_to(command.clone(), folder)?;
    let name = command.get_name().to_owned();
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, &name, folder)?;
    }
    Ok(())
}
