//! What the lab's client does with the VIP.

use std::{
    fs,
    net::{IpAddr, SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
};

use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::{
    Lab, output_of,
    plan::{Family, VIP, VIPS},
    servers::ECHO_PORT,
};

#[derive(Clone, Copy)]
pub struct File {
    name: &'static str,
    pub len: usize,
}

pub const BIG_FILE: File = File { name: "big", len: 100_000_000 };
pub const SMALL_FILE: File = File { name: "small", len: 5_000_000 };

impl Lab {
    /// curl on the client, for a path on the VIP's port 80.
    pub fn curl(&self, family: Family, path: &str) -> Command {
        let mut curl = self.client.command("curl");
        curl.args(["--silent", "--show-error", "--fail", "--max-time", "120"]);
        curl.arg(format!("http://{}{path}", SocketAddr::new(VIPS.host(family, VIP), 80)));
        curl
    }

    /// Which backend answers a request, and which address it saw the request come from.
    pub fn whoami(&self, family: Family) -> (String, IpAddr) {
        let answer = output_of(&mut self.curl(family, "/"));
        let (backend, client) = answer.split_once(' ').expect("a name and an address");
        (backend.into(), client.parse().expect("an address"))
    }

    /// Which backend answers a DNS query.
    pub fn dig(&self, family: Family) -> String {
        let server = format!("@{}", VIPS.host(family, VIP));
        let answer = output_of(self.client.command("dig").args([
            &server,
            "+short",
            "TXT",
            "whoami.example",
        ]));
        answer.trim_matches('"').into()
    }

    /// An open connection to the VIP's echo port, and the number of its backend.
    pub fn connect(&self, family: Family) -> (TcpStream, u8) {
        let vip = SocketAddr::new(VIPS.host(family, VIP), ECHO_PORT);
        crate::crowd::greeted(&self.client, vip).expect("a connection and its greeting")
    }

    /// Random bytes, which every backend serves under `/files/`.
    pub fn file(&self, File { name, len }: File) -> PathBuf {
        let path = self.folder().join(name);
        if !path.exists() {
            let mut bytes = vec![0; len];
            SmallRng::seed_from_u64(1).fill_bytes(&mut bytes);
            fs::write(&path, bytes).expect("room for the file");
        }
        path
    }

    /// Panics unless `copy` equals the file, and removes it.
    #[track_caller]
    pub fn verify_copy(&self, file: File, copy: &Path) {
        output_of(Command::new("cmp").arg(self.file(file)).arg(copy));
        fs::remove_file(copy).expect("to remove the copy");
    }

    /// curl, about to download the file into `copy`.
    pub fn curl_into(&self, family: Family, file: File, copy: &Path) -> Command {
        self.file(file);
        let mut curl = self.curl(family, &format!("/files/{}", file.name));
        curl.arg("--output").arg(copy);
        curl
    }

    #[track_caller]
    pub fn download(&self, family: Family, file: File) {
        let copy = self.folder().join("download");
        output_of(&mut self.curl_into(family, file, &copy));
        self.verify_copy(file, &copy);
    }

    #[track_caller]
    pub fn upload(&self, family: Family, file: File) {
        output_of(self.curl(family, "/files/upload").arg("--upload-file").arg(self.file(file)));
        self.verify_copy(file, &self.folder().join("upload"));
    }
}
