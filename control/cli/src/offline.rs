//! A slice from a file, as the one label of an imaginary chassis.

use std::{net::IpAddr, path::Path};

use anyhow::{Context, Result};
use tenbin_forward::{Builder, Label};
use tenbin_slice::Slice;

/// Also checks the limits of a chassis.
pub(crate) fn label(path: &Path, nat_addresses: Vec<IpAddr>) -> Result<Label> {
    let label = Label::new(Slice::read(path)?, nat_addresses);
    Builder::check(std::slice::from_ref(&label)).context(path.display().to_string())?;
    Ok(label)
}
