//! `[flow_log]`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};
use nix::{
    errno::Errno,
    unistd::{AccessFlags, eaccess},
};
use serde::Deserialize;
use tenbin_slice::{Invalid, require};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FlowLog {
    pub(crate) file: Option<PathBuf>,
    pub(crate) ipfix: Option<SocketAddr>,
    pub(crate) active_timeout_seconds: u32,
    /// For each of the two outputs.
    pub(crate) max_records_per_second: u32,
    pub(crate) template_refresh_seconds: u32,
}

impl Default for FlowLog {
    fn default() -> Self {
        Self {
            file: None,
            ipfix: None,
            active_timeout_seconds: 1800,
            max_records_per_second: 200_000,
            template_refresh_seconds: 10,
        }
    }
}

impl FlowLog {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require!(
            self.file.is_some() || self.ipfix.is_some(),
            "flow_log",
            "needs `file`, `ipfix` or both"
        );
        if let Some(file) = &self.file {
            require!(!file.as_os_str().is_empty(), "flow_log.file", "is empty");
        }
        if let Some(collector) = self.ipfix {
            require!(
                collector.port() != 0 && !collector.ip().is_unspecified(),
                "flow_log.ipfix",
                "{collector} is not a collector's address and port"
            );
        }
        for (key, value, least, most) in [
            ("active_timeout_seconds", self.active_timeout_seconds, 1, 86_400),
            ("max_records_per_second", self.max_records_per_second, 100, 1_000_000),
            ("template_refresh_seconds", self.template_refresh_seconds, 1, 3600),
        ] {
            let is_valid = (least..=most).contains(&value);
            require!(is_valid, format!("flow_log.{key}"), "{value} is not from {least} to {most}");
        }
        Ok(())
    }
}

/// Whether the log could be appended to. It makes and changes nothing.
pub(super) fn check_file(file: &Path, state_dir: &Path) -> Result<()> {
    let name = format!("flow_log.file: {}", file.display());
    ensure!(!file.is_dir(), "{name} is a folder");
    ensure!(file != state_dir.join("flows"), "{name} is where flows are kept over a restart");
    let folder = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let access = match eaccess(file, AccessFlags::R_OK | AccessFlags::W_OK) {
        Err(Errno::ENOENT) => eaccess(folder, AccessFlags::W_OK),
        access => access,
    };
    match access {
        Ok(()) => Ok(()),
        // The chassis makes that one.
        Err(Errno::ENOENT) if folder == state_dir => Ok(()),
        Err(Errno::ENOENT) => Err(anyhow!("{name} is in a folder that does not exist")),
        Err(Errno::EROFS) => Err(anyhow!(
            "{name} is on a read-only file system; tenbind.service may write in /var/log/tenbin"
        )),
        Err(error) => Err(anyhow!("{name} cannot be written: {}", error.desc())),
    }
}
