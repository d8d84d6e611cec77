//! A slice or sites from a file, as an imaginary chassis or proxy would take them.

use std::{collections::BTreeMap, io, net::IpAddr, path::Path, sync::Arc};

use anyhow::{Context, Result};
use serde::de::IgnoredAny;
use tenbin_forward::{Builder, Label};
use tenbin_site::Sites;
use tenbin_slice::{
    ReadError, Slice, Syntax, Warning, limits::SLICE_BYTES, read_text, read_text_from,
};

pub(crate) enum Document {
    Slice(Arc<Slice>),
    Sites(Sites),
}

impl Document {
    /// The file is read only once, since it may be a pipe. `-` is standard input.
    pub(crate) fn read(path: &Path) -> Result<(Self, Vec<Warning>)> {
        let text = match path == "-" {
            true => read_text_from(io::stdin(), path, SLICE_BYTES),
            false => read_text(path, SLICE_BYTES),
        }?;
        let document = Self::parse(path, &text)?;
        let warnings = match document {
            Self::Slice(_) => Slice::warnings(&text),
            Self::Sites(_) => Sites::warnings(&text),
        };
        Ok((document, warnings))
    }

    /// A file with the key `sites` has sites.
    fn parse(path: &Path, text: &str) -> Result<Self> {
        let has_sites = || {
            let keys = Syntax::Yaml.parse::<BTreeMap<String, IgnoredAny>>(text);
            keys.is_ok_and(|keys| keys.contains_key("sites"))
        };
        match Slice::parse(text) {
            Ok(slice) => Ok(Self::Slice(within_limits(path, Label::new(slice, vec![]))?.slice)),
            // Mostly that is the key that a slice stops at, however broken the rest is.
            Err(error) if error.field == "sites" || has_sites() => {
                Ok(Self::Sites(Sites::from_text(path, text)?))
            }
            Err(error) => Err(ReadError::Invalid { path: path.into(), error }.into()),
        }
    }
}

pub(crate) fn label(path: &Path, nat_addresses: Vec<IpAddr>) -> Result<Label> {
    within_limits(path, Label::new(Slice::read(path)?, nat_addresses))
}

fn within_limits(path: &Path, label: Label) -> Result<Label> {
    Builder::check(std::slice::from_ref(&label)).context(path.display().to_string())?;
    Ok(label)
}

/// With their routers and keys, as a proxy that had none before would serve them.
pub(crate) fn prepared(path: &Path, sites: &Sites) -> Result<tenbin_http::Sites> {
    tenbin_http::Sites::default().replaced(sites).context(path.display().to_string())
}
