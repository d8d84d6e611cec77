//! Tables for people and JSON for scripts.

use std::{
    fmt::Display,
    io::{self, StdoutLock, Write},
};

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};

pub(crate) struct Output {
    pub(crate) wants_json: bool,
    stdout: StdoutLock<'static>,
}

impl Output {
    pub(crate) fn new(wants_json: bool) -> Self {
        Self { wants_json, stdout: io::stdout().lock() }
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
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stdout.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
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

/// Enough of a digest to tell two apart.
pub(crate) fn short(digest: &str) -> String {
    digest.chars().take(12).collect()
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
