//! The secrets behind a site's session cookies and its JWTs, and how they rotate.

use std::{path::PathBuf, time::SystemTime};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tenbin_slice::fields::{is_default, unquoted};

use crate::{Key, limits::SESSION_SECONDS};

const ROTATION_SECONDS: u64 = 7 * 86_400;
/// For a new key to reach every proxy, before any seals with it.
const NOTICE_SECONDS: u64 = 86_400;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SessionKey {
    #[serde(skip_serializing_if = "is_default")]
    pub secret: Option<Key>,
    #[serde(skip_serializing_if = "is_default")]
    pub secret_file: Option<PathBuf>,
    /// Until then it only opens cookies. In seconds since 1970.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub not_before: u64,
}

impl SessionKey {
    /// The one that seals: of those that have begun, the latest, and of equals the first.
    pub fn current(keys: &[Self], now: u64) -> Option<&Self> {
        let begun = keys.iter().rev().filter(|key| key.not_before <= now);
        begun.max_by_key(|key| key.not_before).or(keys.first())
    }

    pub fn bytes(&self) -> &[u8] {
        self.secret.as_ref().map_or("", |secret| secret.0.trim()).as_bytes()
    }
}

/// The keys that a controller keeps for its sites, or a proxy for itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct KeyRing {
    /// The oldest first.
    keys: Vec<SessionKey>,
}

impl KeyRing {
    const HEADING: &str = "tenbin session-keys 1\n";

    /// The error quotes nothing.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let json = text
            .strip_prefix(Self::HEADING)
            .ok_or("it is not of a version that this release reads")?;
        let is_whole = |ring: &Self| ring.keys.iter().all(|key| key.validate().is_ok());
        serde_json::from_str(json).ok().filter(is_whole).ok_or("it is damaged")
    }

    pub fn to_text(&self) -> String {
        format!("{}{}\n", Self::HEADING, serde_json::to_string(self).expect("plain data"))
    }

    /// Adds the next key when it is due, and drops those that no session can still be under.
    /// Returns whether anything changed.
    pub fn rotate(&mut self, now: u64, random: [u8; 32]) -> bool {
        let outlived = self.keys.iter().skip(1);
        let outlived = outlived
            .take_while(|next| next.not_before.saturating_add(SESSION_SECONDS) < now)
            .count();
        self.keys.drain(..outlived);
        let not_before = match self.keys.last() {
            None => now,
            Some(last)
                if now + NOTICE_SECONDS >= last.not_before.saturating_add(ROTATION_SECONDS) =>
            {
                now + NOTICE_SECONDS
            }
            Some(_) => return outlived > 0,
        };
        let secret = Some(Key(hex::encode(random)));
        self.keys.push(SessionKey { secret, not_before, secret_file: None });
        true
    }

    /// A proxy that has one site's keys learns nothing of another's.
    pub fn for_site(&self, name: &str) -> Vec<SessionKey> {
        let derive = |key: &SessionKey| {
            let hash = Sha256::new_with_prefix(Sha256::digest(name)).chain_update(key.bytes());
            SessionKey { secret: Some(Key(hex::encode(hash.finalize()))), ..key.clone() }
        };
        self.keys.iter().map(derive).collect()
    }
}

pub fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::SESSION_KEYS;

    #[test]
    fn through_a_year_every_key_is_known_a_day_before_it_seals_and_until_its_sessions_end() {
        let (mut ring, mut history) = (KeyRing::default(), vec![]);
        for hour in 0..365 * 24 {
            let (now, random) = (1_800_000_000 + hour * 3600, Sha256::digest(hour.to_string()));
            let before = ring.clone();
            assert_eq!(ring.rotate(now, random.into()), ring != before);
            ring = KeyRing::parse(&ring.to_text()).unwrap();
            history.push((now, ring.for_site("shop")));
        }
        let sealing = history.iter().map(|(now, keys)| SessionKey::current(keys, *now).unwrap());
        let mut sealing: Vec<_> = sealing.collect();
        for (hour, key) in sealing.iter().enumerate() {
            let span = [hour.saturating_sub(24), (hour + 30 * 24).min(history.len() - 1)];
            assert!(span.iter().all(|&at| history[at].1.contains(key)), "hour {hour}");
        }
        sealing.dedup();
        assert_eq!(sealing.len(), 53);
        assert!(history.iter().all(|(_, keys)| keys.len() <= SESSION_KEYS));
        assert!(ring.for_site("shop").iter().all(|key| !ring.for_site("blog").contains(key)));
    }

    #[test]
    fn another_version_or_a_short_secret_is_not_read() {
        let text = |version, secret| {
            format!("tenbin session-keys {version}\n{{\"keys\":[{{\"secret\":\"{secret}\"}}]}}")
        };
        assert!(KeyRing::parse(&text(1, "x".repeat(32))).is_ok());
        assert!(KeyRing::parse(&text(2, "x".repeat(32))).is_err());
        assert!(KeyRing::parse(&text(1, "x".repeat(31))).is_err());
    }
}
