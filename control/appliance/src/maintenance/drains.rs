//! Drains, in the state folder: `labels/LABEL.drained` exists while the label is drained.

use std::{collections::BTreeSet, fs, io, path::PathBuf};

use tenbin_server::files;

use crate::{config::Chassis, labels};

pub(crate) struct Drains(PathBuf);

impl Drains {
    pub(crate) fn new(chassis: &Chassis) -> Self {
        Self(chassis.state_dir.join(labels::FOLDER))
    }

    pub(crate) fn list(&self) -> io::Result<BTreeSet<String>> {
        let names = fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name()));
        let names: Vec<_> = names.collect::<io::Result<_>>()?;
        Ok(names
            .iter()
            .filter_map(|name| Some(name.to_str()?.strip_suffix(".drained")?.into()))
            .collect())
    }

    pub(super) fn set(&self, label: &str, drained: bool) -> io::Result<()> {
        let path = self.0.join(format!("{label}.drained"));
        match (path.exists(), drained) {
            (false, true) => files::replace(&path, [&b"tenbin drained 1\n"[..]]),
            (true, false) => files::remove(&path),
            _ => Ok(()),
        }
    }
}
