//! A card of the tests' own poll-mode driver, `ffi/mock-pmd`.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, net::UnixDatagram},
    path::{Path, PathBuf},
};

use crate::{Folder, Host, binary};

pub struct MockCard {
    /// For a chassis file.
    pub device: String,
    folder: Folder,
}

impl MockCard {
    /// It behaves like `driver`, and its cable ends in the tap `swpN` of `far_end`.
    pub fn new(driver: &str, number: u8, far_end: &Host, mtu: u16) -> Self {
        let (folder, tap) = (Folder::default(), format!("swp{number}"));
        far_end.sh(&format!("ip tuntap add {tap} mode tap; ip link set {tap} mtu {mtu} up"));
        let (namespace, control) = (far_end.path(), folder.path().join("control"));
        let control = control.display();
        let device =
            format!("net_mock{number},like={driver},tap={tap},netns={namespace},control={control}");
        Self { device, folder }
    }

    /// Writes a program that runs `tenbind` with the driver, and returns its path.
    pub fn tenbind(folder: &Path) -> PathBuf {
        let (driver, tenbind, path) =
            (binary("libmock_pmd.so"), binary("tenbind"), folder.join("tenbind"));
        let script = format!(
            "#!/bin/sh\nLD_PRELOAD='{}' exec '{}' \"$@\"\n",
            driver.display(),
            tenbind.display()
        );
        // Through another process, since a fork of ours would keep the file open, and so busy.
        crate::output_of(
            std::process::Command::new("sh")
                .args(["-c", "printf %s \"$0\" > \"$1\"", &script])
                .arg(&path),
        );
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).expect("the program");
        path
    }

    /// One of those in the driver's `faults.rs`.
    pub fn suffer(&self, fault: &str) {
        let socket = UnixDatagram::unbound().expect("a socket");
        socket
            .send_to(fault.as_bytes(), self.folder.path().join("control"))
            .expect("a running card");
    }
}
