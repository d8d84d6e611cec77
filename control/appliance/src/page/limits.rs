//! Which limits the chassis is nearest to.

use serde::Serialize;
use tenbin_slice::limits::{BACKENDS, LISTENERS, TABLE_BYTES};
use tenbin_worker::View;

use super::listeners::Summary;

#[derive(Serialize)]
pub(super) struct Limit {
    of: &'static str,
    used: f64,
    most: f64,
}

impl Limit {
    fn share(&self) -> f64 {
        self.used / self.most
    }

    fn fuller(self, other: Self) -> Self {
        if other.share() > self.share() { other } else { self }
    }

    /// `fullness` is the greatest of three shares, so if it is neither count's it is the tables'.
    pub(super) fn nearest(summary: &Summary, fullness: f64) -> Self {
        let counted = |of, used, most| Self { of, used: used as f64, most: most as f64 };
        let most = TABLE_BYTES as f64;
        counted("listeners", summary.listeners, LISTENERS)
            .fuller(counted("backends", summary.backends, BACKENDS))
            .fuller(Self { of: "bytes of Maglev tables", used: fullness * most, most })
    }

    /// Each worker has a table for each family.
    pub(super) fn fullest_flow_table(workers: &View) -> Option<Self> {
        let tables =
            workers.stats().flat_map(|it| [("IPv4 entries", &it.ipv4), ("IPv6 entries", &it.ipv6)]);
        let limits = tables.map(|(of, table)| Self {
            of,
            used: table.entries.get() as f64,
            most: table.capacity.get() as f64,
        });
        limits.filter(|limit| limit.most > 0.0).reduce(Self::fuller)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_limit_has_its_name() {
        let nearest = |listeners, backends, fullness| {
            Limit::nearest(&Summary { listeners, backends, ..Summary::default() }, fullness).of
        };
        assert_eq!(nearest(0, 0, 0.0), "listeners");
        assert_eq!(nearest(10_000, 10_000, 10_000.0 / 65_536.0), "listeners");
        assert_eq!(nearest(100, 40_001, 40_001.0 / 400_000.0), "backends");
        assert_eq!(nearest(100, 100, 0.5), "bytes of Maglev tables");
    }
}
