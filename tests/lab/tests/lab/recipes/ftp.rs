//! curl and vsftpd.

use std::{collections::BTreeSet, fs};

use serde_json::json;
use tenbin_api::Health::Up;
use tenbin_lab::{
    Backend, Lab, Options, Process, SMALL_FILE, Settings, documented, output_of,
    plan::{CLIENTS, Family::V4, NAT, VIP, VIPS},
    unpacked, wait_until,
};

use super::{PAGE, await_health, serve_with};

/// It refuses a data connection from another address than the control connection's.
fn start_vsftpd(lab: &Lab, backend: &Backend) -> Process {
    let root = lab.folder().join(format!("ftp{}", backend.number));
    fs::create_dir(&root).unwrap();
    fs::write(root.join("name"), backend.number.to_string()).unwrap();
    fs::hard_link(lab.file(SMALL_FILE), root.join("file")).unwrap();
    let settings = "listen=YES\nanonymous_enable=YES\nrun_as_launching_user=YES\nisolate=NO\n\
                    ftp_username=nobody\nisolate_network=NO\nseccomp_sandbox=NO\n";
    let (config, range) = (root.with_extension("conf"), documented(PAGE, "pasv_address"));
    fs::write(&config, format!("{settings}anon_root={}\n{range}", root.display())).unwrap();
    let mut vsftpd = backend.host.command(unpacked("usr/sbin/vsftpd"));
    let vsftpd = Process::start(vsftpd.arg(config), &root.with_extension("log"));
    wait_until("vsftpd", || backend.host.listens_on(21));
    vsftpd
}

#[test]
fn passive_ftp_finds_the_server_of_its_control_connection() {
    let lab = Lab::new(Options::new(2, &["nat"]));
    let _servers: Vec<_> = lab.backends.iter().map(|it| start_vsftpd(&lab, it)).collect();
    let nat_addresses = json!([1, 2, 3].map(|number| NAT.host(V4, number)));
    let (chassis, _) = serve_with(&lab, Settings { nat_addresses, ..lab.settings() }, "ftp");
    await_health(&chassis, &[Up; 4]);

    let curl = |client: u8, file: &str| {
        let mut curl = lab.client.command("curl");
        // With PASV it goes to the address that the server names.
        curl.args(["-sS", "--max-time", "60", "--disable-epsv", "--no-ftp-skip-pasv-ip"]);
        curl.arg("--interface").arg(CLIENTS.host(V4, client).to_string());
        curl.arg(format!("ftp://{}/{file}", VIPS.host(V4, VIP)));
        curl
    };
    let servers = (20..32).map(|client| {
        lab.client.sh(&CLIENTS.assign(client, "eth0"));
        output_of(&mut curl(client, "name"))
    });
    assert_eq!(servers.collect::<BTreeSet<_>>(), ["11".into(), "12".into()].into());
    let copy = lab.folder().join("copy");
    output_of(curl(20, "file").arg("--output").arg(&copy));
    lab.verify_copy(SMALL_FILE, &copy);
}
