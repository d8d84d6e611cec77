//! The most that a chassis takes. Listeners and backends count once for each of their VIPs.

pub const SLICE_BYTES: u64 = 64 << 20;
pub const LABELS: usize = 256;
pub const LISTENERS: usize = 65_536;
pub const BACKENDS: usize = 400_000;
pub const BACKENDS_PER_LISTENER: usize = 4096;
pub const ALLOWED_SOURCES: usize = 4096;
pub const DENIED_SOURCES: usize = 250_000;
pub const NEW_FLOWS_PER_SECOND: u32 = 1_000_000;
pub const SLOW_START_SECONDS: u32 = 3600;
/// A connection ID has up to 20 bytes: one for its configuration, and at least four of nonce.
pub const SERVER_ID_BYTES: usize = 15;
pub const TABLE_SIZE: u32 = 1_048_573;
pub const TABLE_BYTES: usize = 1 << 30;
pub const IDLE_TIMEOUT_SECONDS: u32 = 86_400;
pub const NAME_BYTES: usize = 512;
pub const LABEL_NAME_BYTES: usize = 63;
