//! Tables and percentiles.

use comfy_table::{Table, presets};

pub(crate) fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    println!(
        "{}",
        Table::new().load_style(presets::NOTHING).set_header(header).add_rows(rows).trim_fmt()
    );
}

pub(crate) fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
}

/// The median, then the least and the greatest.
pub(crate) fn spread(values: &[f64], decimals: usize) -> String {
    let [median, least, most] = [50, 0, 100].map(|percent| percentile(values, percent));
    format!("{median:.decimals$} ({least:.decimals$}-{most:.decimals$})")
}
