//! What the programs share: man pages, completions and the log.

mod arguments;
mod log;

pub use self::{
    arguments::parse,
    log::{exit_code, start_log},
};
