//! What the programs share: man pages, completions and the log.

mod arguments;
mod log;

pub use self::{
    arguments::parse,
    log::{abort_on_panic, exit_code, flush_log, lost_log_lines, start_background_log, start_log},
};
