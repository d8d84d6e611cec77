//! Renewing the API's certificate, and getting it wrong.

use std::{fs, time::Duration};

use nix::sys::signal::Signal;
use tenbin_lab::{Chassis, Options, Prometheus, Site, binary, label, output_of, wait_until};

use super::assert_says;

const DAY: Duration = Duration::from_secs(86_400);

#[test]
fn a_certificate_that_would_lock_callers_out_is_not_taken() {
    let site = Site::new(Options { backends: 0, ..Options::new(1, &[]) });
    // Each shows the other its API's certificate.
    let [mut chassis, mut peer] = [(1, 2), (2, 1)].map(|(number, other)| {
        let mut settings = site.settings(number, &[label("lab", 0, 100)]);
        settings.extra += &format!(
            "client_ca = '../ca.pem'\n[sync]\npeers = ['{}']\nca = '../ca.pem'\ncertificate = 'api.pem'\nkey = 'api.key'\n",
            Site::url(other)
        );
        site.start(&settings)
    });
    let await_sync =
        |it: &Chassis| drop(it.metrics_when("flow sync", |m| m.total("sync_peer_in_sync") == 1));
    await_sync(&chassis);
    let (stem, own, now) =
        (site.folder_of(1).join("api"), Site::address(1), std::time::SystemTime::now());
    let status = || output_of(site.tenbin(&[1]).arg("status"));

    for (extension, why) in [
        ("basicConstraints=CA:TRUE", "CA:FALSE"),
        ("basicConstraints=CA:FALSE -addext extendedKeyUsage=clientAuth", "lacks serverAuth"),
    ] {
        site.operator.sh(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lb01 \
             -addext subjectAltName=IP:{own} -addext {extension} -keyout {0}.key -out {0}.pem 2>&1",
            stem.display()
        ));
        wait_until(why, || status().contains(why));
    }
    for (address, dates, why) in [
        (Site::address(2), now - DAY..now + DAY, r#"it is for "192.0.2.102""#),
        (own, now + DAY..now + 2 * DAY, "not valid until"),
        (own, now - 2 * DAY..now - DAY, "it expired at"),
    ] {
        site.authority.issue_for(&stem, address, dates);
        assert!(!chassis.reload(), "{why}");
        wait_until(why, || status().contains(why));
    }
    assert_says(&status(), &["Warning: lb01 keeps its old certificate"]);
    assert_eq!(chassis.metrics().total("api_credentials_refused"), 1);
    peer.stop(Signal::SIGKILL);
    chassis.metrics_when("the loss", |m| m.total("sync_peer_in_sync") == 0);
    peer.start_again();
    [&chassis, &peer].into_iter().for_each(await_sync);
    let mut check = chassis.host.command(binary("tenbind"));
    assert_says(
        &output_of(check.arg("--check").arg("--config").arg(&chassis.config)),
        &["warning: api: ", "it expired at"],
    );

    let prometheus = Prometheus::start(&chassis, site.lab.folder());
    site.authority.issue_for(&stem, own, now - 80 * DAY..now + DAY);
    wait_until("the new one", || {
        status().contains("the API's certificate on lb01 expires at") && !status().contains("keeps")
    });
    let expiry = (now + DAY).duration_since(std::time::UNIX_EPOCH).unwrap().as_secs();
    assert_eq!(chassis.metrics().total("api_certificate_expiry_timestamp_seconds"), expiry);
    prometheus.series("ALERTS{alertname='TenbinApiCertificateExpires'}", |_| true);

    // With no older one to keep, it still forwards, and takes the next.
    site.authority.issue_for(&stem, own, now - 2 * DAY..now - DAY);
    chassis.stop(Signal::SIGKILL);
    chassis.start_again();
    assert_says(
        &output_of(site.tenbin(&[1]).args(["status", "--socket", "lb01/state/api.sock"])),
        &["lb01 expired at"],
    );
    fs::write(site.path("token"), "another").unwrap();
    assert!(chassis.reload());
    site.authority.issue(&stem, own);
    assert!(chassis.reload() && !status().contains("certificate"));
}
