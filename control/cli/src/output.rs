//! Tables for people and JSON for scripts.

use std::{
    fmt::Display,
    io::{self, StdoutLock, Write},
};

use anyhow::{Result, ensure};
use comfy_table::{CellAlignment, Table, presets};

pub(crate) struct Output {
    pub(crate) wants_json: bool,
    /// Its reader, such as `head`, has seen enough. The command still runs to its end.
    pub(crate) is_closed: bool,
    stdout: StdoutLock<'static>,
}

impl Output {
    pub(crate) fn new(wants_json: bool) -> Self {
        Self { wants_json, is_closed: false, stdout: io::stdout().lock() }
    }

    pub(crate) fn json(&mut self, value: &impl serde::Serialize) -> Result<()> {
        Ok(writeln!(self, "{}", serde_json::to_string(value)?)?)
    }

    /// As YAML, unless JSON is wanted.
    pub(crate) fn document(&mut self, value: &impl serde::Serialize) -> Result<()> {
        if self.wants_json {
            return self.json(value);
        }
        Ok(write!(self, "{}", serde_saphyr::to_string(value)?)?)
    }

    /// After an empty line, if there are any.
    pub(crate) fn warnings(&mut self, all: impl IntoIterator<Item: Display>) -> Result<()> {
        for (index, warning) in all.into_iter().enumerate() {
            let gap = if index == 0 { "\n" } else { "" };
            writeln!(self, "{gap}Warning: {}", plain(&warning.to_string()))?;
        }
        Ok(())
    }

    fn unless_closed<T>(&mut self, result: io::Result<T>, instead: T) -> io::Result<T> {
        self.is_closed |= result.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::BrokenPipe);
        if self.is_closed { Ok(instead) } else { result }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = self.stdout.write(bytes);
        self.unless_closed(result, bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let result = self.stdout.flush();
        self.unless_closed(result, ())
    }
}

/// Text from a tenant or a chassis, which must not steer the terminal or break a line.
pub(crate) fn plain(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\'' | '\\' => c.into(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

/// For `--strict`.
pub(crate) fn fail_on_warnings(is_strict: bool, count: usize) -> Result<()> {
    ensure!(!is_strict || count == 0, "--strict fails on the {count} warning(s)");
    Ok(())
}

/// Enough of a digest to tell two apart.
pub(crate) const SHORT_DIGEST: usize = 12;

pub(crate) fn short(digest: &str) -> String {
    digest.chars().take(SHORT_DIGEST).collect()
}

/// Whether a user means this digest by `given`.
pub(crate) fn starts_digest(given: &str, digest: &str) -> bool {
    given.len() >= SHORT_DIGEST && digest.starts_with(&given.to_lowercase())
}

/// Enough lines to read, and then one that says how many more of `what` there are.
pub(crate) fn first_lines(mut all: impl Iterator<Item = String>, what: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(all.by_ref().take(10));
    lines.extend(
        Some(all.count()).filter(|&more| more > 0).map(|more| format!("{more} more {what}")),
    );
    lines
}

/// A list that fits a line, or else `none`.
pub(crate) fn first_few(all: &[impl Display], none: &str) -> String {
    const SHOWN: usize = 4;
    let shown: Vec<_> = all.iter().take(SHOWN).map(ToString::to_string).collect();
    match all.len() {
        0 => none.into(),
        1..=SHOWN => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - SHOWN),
    }
}

/// A table with no lines, whose `numeric` columns are aligned right.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    numeric: &[usize],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    let rows = rows.into_iter().map(|row| row.map(|cell| plain(&cell)));
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if numeric.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
