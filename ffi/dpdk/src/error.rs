//! DPDK's error numbers, with what was being attempted.

use std::ffi::{CStr, c_int};

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Error {
    action: String,
    cause: String,
}

impl Error {
    pub(crate) fn new(action: impl Into<String>, cause: impl ToString) -> Self {
        Self { action: action.into(), cause: cause.to_string() }
    }

    /// For the calls that report through `rte_errno`.
    pub(crate) fn last(action: impl Into<String>) -> Self {
        // SAFETY: reads a thread-local integer.
        Self::from_errno(action, unsafe { dpdk_sys::tenbin_errno() })
    }

    /// For the calls that return a negated error number.
    pub(crate) fn check(status: c_int, action: impl Into<String>) -> Result<(), Self> {
        if status < 0 { Err(Self::from_errno(action, -status)) } else { Ok(()) }
    }

    fn from_errno(action: impl Into<String>, errno: c_int) -> Self {
        // SAFETY: the result is a terminated string in a thread-local buffer, copied at once.
        let cause = unsafe { CStr::from_ptr(dpdk_sys::rte_strerror(errno)) };
        Self::new(action, cause.to_string_lossy())
    }
}
