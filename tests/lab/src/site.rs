//! A lab whose chassis have APIs, on a management network with their operator.

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tenbin_api::{Client, Credentials};

use crate::{
    Authority, Chassis, Host, Lab, Options, Remote, Settings, binary,
    lab::plug,
    plan::{CHASSIS, Family, MANAGEMENT},
};

pub const TOKEN: &str = "a-token-that-no-log-may-show";
const OPERATOR: u8 = 30;
/// Puts lb01 at 192.0.2.101, as in the examples.
const CHASSIS_OFFSET: u8 = 4;

/// Chassis are numbered from 1, as their names are.
pub struct Site {
    pub operator: Host,
    pub authority: Authority,
    pub lab: Lab,
}

impl Site {
    pub fn new(options: Options) -> Self {
        let (lab, operator) = (Lab::new(options), Host::default());
        operator
            .sh(&format!("ip link add lan up type bridge\n{}", MANAGEMENT.assign(OPERATOR, "lan")));
        fs::write(lab.folder().join("token"), format!("{TOKEN}\n")).expect("to write the token");
        Self { operator, authority: Authority::new(&lab.folder().join("ca.pem")), lab }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.lab.folder().join(name)
    }

    pub fn address(chassis: u8) -> IpAddr {
        MANAGEMENT.host(Family::V4, CHASSIS_OFFSET + chassis)
    }

    pub fn url(chassis: u8) -> String {
        format!("https://{}", Self::address(chassis))
    }

    /// `extra` ends in the `[api]` table.
    pub fn settings(&self, chassis: u8, labels: &[String]) -> Settings {
        let api = format!(
            "[api]\nlisten = '{}:443'\ncertificate = 'api.pem'\nkey = 'api.key'\ntoken_file = '../token'\n",
            Self::address(chassis)
        );
        Settings {
            number: CHASSIS + chassis - 1,
            labels: Some(labels.into()),
            extra: api,
            ..self.lab.settings()
        }
    }

    /// The folder with a chassis's files.
    pub fn folder_of(&self, chassis: u8) -> PathBuf {
        let folder = self.path(format!("lb{chassis:02}"));
        fs::create_dir_all(&folder).expect("a folder");
        folder
    }

    /// Gives a chassis its place on the management network, and its certificate.
    pub fn connect(&self, host: &Host, chassis: u8) {
        self.authority.issue(&self.folder_of(chassis).join("api"), Self::address(chassis));
        plug(host, "management", &self.operator, &format!("lb{chassis:02}"), 1500);
        host.sh(&MANAGEMENT.assign(CHASSIS_OFFSET + chassis, "management"));
    }

    pub fn start(&self, settings: &Settings) -> Chassis {
        let chassis = settings.number + 1 - CHASSIS;
        let host = self.lab.add_host(&format!("lb{chassis:02}"));
        self.connect(&host, chassis);
        self.lab.launch(host, settings, settings.write(&self.folder_of(chassis), &Value::Null))
    }

    pub fn remote(&self, chassis: u8) -> Remote<'_> {
        self.remote_with(chassis, "token")
    }

    /// With the token in this file of the lab's folder.
    pub fn remote_with(&self, chassis: u8, token: &str) -> Remote<'_> {
        let credentials = Credentials::read(&self.path("ca.pem"), Some(&self.path(token)), None);
        Remote::new(
            &self.operator,
            Client::new(&Self::url(chassis), &credentials.expect("the files")).expect("a client"),
        )
    }

    /// The operator's command line, for these chassis.
    pub fn tenbin(&self, chassis: &[u8]) -> Command {
        let mut tenbin = self.operator.command(binary("tenbin"));
        let urls: Vec<_> = chassis.iter().map(|&chassis| Self::url(chassis)).collect();
        tenbin.current_dir(self.lab.folder()).env("TENBIN_CHASSIS", urls.join(","));
        tenbin.env("TENBIN_CA", "ca.pem").env("TENBIN_TOKEN_FILE", "token");
        tenbin
    }
}
