//! A slice from a file, as the one label of an imaginary chassis.

use std::{net::IpAddr, path::Path, sync::Arc};

use anyhow::{Context, Result};
use tenbin_forward::{Builder, Label};
use tenbin_slice::Slice;

/// Also checks the limits of a chassis.
pub(crate) fn label(path: &Path, nat_addresses: Vec<IpAddr>) -> Result<Label> {
    let slice = Arc::new(Slice::read(path)?);
    let label = Label { slice, vip_ranges: vec![], nat_addresses, answers_neighbours: false };
    Builder::check(std::slice::from_ref(&label)).context(path.display().to_string())?;
    Ok(label)
}
