//! The headline cases as a bar chart.

use std::collections::BTreeMap;

const BARS: [(&str, &str, &str); 5] = [
    ("testpmd", "dpdk-testpmd: the port's limit", "#9aa0a6"),
    ("tenbin_1k", "Tenbin, 1,000 flows", "#1f6fb2"),
    ("vpp_1k", "VPP, 1,000 flows", "#d98a2b"),
    ("tenbin_1m", "Tenbin, 1,000,000 flows", "#1f6fb2"),
    ("vpp_1m", "VPP, 1,000,000 flows", "#d98a2b"),
];
const LONGEST: f64 = 400.0;

pub(super) fn draw(mpps: &BTreeMap<&str, f64>) -> String {
    let bars =
        BARS.iter().filter_map(|(case, title, colour)| Some((mpps.get(case)?, title, colour)));
    let most = mpps.values().copied().fold(0.0, f64::max);
    let bars = bars.zip((48..).step_by(32)).map(|((rate, title, colour), y)| {
        let width = LONGEST * rate / most;
        format!(
            "<g transform='translate(230 {y})'><text x='-10' y='16' text-anchor='end'>{title}</text>\
             <rect width='{width:.0}' height='22' fill='{colour}'/>\
             <text x='{:.0}' y='16'>{rate:.1}</text></g>\n",
            width + 8.0
        )
    });
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='700' height='216' font-family='sans-serif' font-size='14'>\n\
         <rect width='700' height='216' fill='white'/>\n\
         <text x='16' y='28' font-weight='bold'>Million 64-byte packets a second on one core, over memif</text>\n\
         {}</svg>\n",
        bars.collect::<String>()
    )
}
