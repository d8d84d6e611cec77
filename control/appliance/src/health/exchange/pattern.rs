//! Looks for a check's `expect` in bytes that come in pieces.

use memchr::memmem;
use tenbin_slice::HealthCheck;

pub(super) struct Pattern {
    expected: Vec<u8>,
    /// As much of the end as could be the start of a match.
    tail: Vec<u8>,
    is_found: bool,
}

impl Pattern {
    /// One that is empty is found at once.
    pub(super) fn of(check: &HealthCheck) -> Self {
        let expected = check.decode(&check.expect);
        Self { is_found: expected.is_empty(), expected, tail: vec![] }
    }

    pub(super) fn feed(&mut self, piece: &[u8]) {
        if !self.is_found {
            let bytes = [&self.tail, piece].concat();
            self.is_found = memmem::find(&bytes, &self.expected).is_some();
            self.tail = bytes[bytes.len().saturating_sub(self.expected.len())..].into();
        }
    }

    pub(super) fn is_found(&self) -> bool {
        self.is_found
    }
}
