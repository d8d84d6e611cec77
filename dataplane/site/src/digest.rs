//! Fingerprints of sites. Every release must compute the same: a pool is upgraded one proxy at a
//! time.

use std::{fmt, str::FromStr};

use serde_with::{DeserializeFromStr, SerializeDisplay};
use sha2::{Digest as _, Sha256};

use crate::Site;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, DeserializeFromStr, SerializeDisplay,
)]
pub struct Digest([u8; 32]);

impl Digest {
    /// Of all of a proxy's sites: SHA-256 of their digests, sorted.
    pub fn of_all(sites: impl IntoIterator<Item = Self>) -> Self {
        let mut hashes: Vec<_> = sites.into_iter().map(|digest| digest.0).collect();
        hashes.sort_unstable();
        Self(Sha256::digest(hashes.as_flattened()).into())
    }
}

impl Site {
    /// SHA-256 of its JSON, keys and all.
    pub fn digest(&self) -> Digest {
        Digest(Sha256::digest(self.json()).into())
    }

    pub(crate) fn json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a site is plain data")
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Digest {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}
