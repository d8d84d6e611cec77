//! Slices through crashes, full disks and damage.

use std::{
    fs,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
    time::Duration,
};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::signal::Signal,
};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde_json::{Value, json};
use tenbin_api::LabelState;
use tenbin_lab::{Options, Site, label, plan::Family::V4, wait_until};

use crate::{answer, instance, serve, start, write};

/// Every instance shows the generation, so a mixture of two would too.
fn instances(generation: u64) -> Value {
    let port = u16::try_from(1 + generation % 60_000).unwrap();
    (1..30).map(|vip| instance(&format!("web/{vip}"), vip, port, 11)).collect()
}

fn slice(generation: u64) -> Value {
    json!({"label": "lab", "generation": generation, "instances": instances(generation)})
}

#[test]
fn a_hundred_kills_during_pushes_lose_nothing_acknowledged_and_mix_nothing() {
    let site = Site::new(Options { backends: 0, ..Options::new(1, &[]) });
    let mut settings = site.settings(1, &[label("lab", 0, 100)]);
    settings.ports[0].0 = "net_null0,no-rx=1".into();
    let (mut chassis, mut random) = (site.start(&settings), SmallRng::seed_from_u64(9));
    let acknowledged = AtomicU64::new(0);

    for _ in 0..100 {
        let before = acknowledged.load(SeqCst);
        thread::scope(|scope| {
            scope.spawn(|| {
                let remote = site.remote(1);
                for generation in before + 1.. {
                    let result = match generation % 4 {
                        0 => remote.try_put(&slice(generation)),
                        _ => remote.patch(
                            "lab",
                            &json!({"generation": generation, "upsert": instances(generation)}),
                        ),
                    };
                    match result {
                        Ok(_) => acknowledged.store(generation, SeqCst),
                        Err(error) => return assert_eq!(error.status(), None, "{error}"),
                    }
                }
            });
            wait_until("a push", || acknowledged.load(SeqCst) > before);
            // Not a wait for anything: it moves the kill about within a push.
            thread::sleep(Duration::from_micros(random.random_range(0..20_000)));
            chassis.stop(Signal::SIGKILL);
        });
        chassis.start_again();
        let (found, _) = site.remote(1).call(async |api| api.slice("lab").await).unwrap();
        let last = acknowledged.swap(found.generation, SeqCst);
        assert!([last, last + 1].contains(&found.generation), "{} after {last}", found.generation);
        assert_eq!(found, serde_json::from_value(slice(found.generation)).unwrap());
    }
}

#[test]
fn with_a_full_disk_a_push_fails_and_the_old_slice_stays() {
    // This thread and its children get a mount of their own, which goes when they do.
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
        .unwrap();
    let site = Site::new(Options::new(1, &["nat"]));
    let state = site.folder_of(1).join("state");
    fs::create_dir(&state).unwrap();
    mount(Some("small"), &state, Some("tmpfs"), MsFlags::empty(), Some("size=256k")).unwrap();
    let mut chassis = site.start(&site.settings(1, &[label("lab", 0, 100)]));
    let web = |backend| instance("web", 10, 80, backend);
    let large = |backend| {
        (0..100)
            .map(move |n| instance(&n.to_string(), 1, 1 + n, 11))
            .chain([web(backend)])
            .collect::<Value>()
    };

    for (method, body) in [
        ("PATCH", json!({"upsert": large(12)})),
        ("PUT", json!({"label": "lab", "instances": large(12)})),
    ] {
        serve(&site, &json!({"label": "lab", "instances": [web(11)]}));
        let digest = site.remote(1).label("lab").digest;
        fs::write(state.join("filler"), vec![0; 1 << 20]).unwrap_err();
        answer(&mut write(&site, method, "", &body)).assert_problem(507, &["No space left"]);
        assert_eq!(
            (&site.remote(1).label("lab").digest, site.lab.whoami(V4).0.as_str()),
            (&digest, "backend11")
        );

        chassis.stop(Signal::SIGKILL);
        chassis.start_again();
        assert_eq!(site.remote(1).label("lab").digest, digest);
        fs::remove_file(state.join("filler")).unwrap();
        assert_eq!(answer(&mut write(&site, method, "", &body)).status, 200);
        assert_eq!(site.lab.whoami(V4).0, "backend12");
    }
    drop(chassis);
    nix::mount::umount2(&state, nix::mount::MntFlags::MNT_DETACH).unwrap();
}

#[test]
fn a_damaged_file_is_set_aside_and_the_other_labels_start() {
    let (site, mut chassis) = start(Options::new(1, &["nat"]));
    let other = json!({"label": "other", "instances": [instance("a", 40, 80, 11)]});
    serve(&site, &json!({"label": "lab", "instances": [instance("web", 10, 80, 12)]}));
    site.remote(1).put(&other);
    chassis.stop(Signal::SIGKILL);
    let path = chassis.state_folder().join("labels/other.slice");
    let damaged = fs::read_to_string(&path).unwrap().replace("100.11", "100.13");
    fs::write(&path, &damaged).unwrap();

    chassis.start_again();
    site.remote(1).label_when("lab", LabelState::Unconfirmed);
    assert_eq!(site.lab.whoami(V4).0, "backend12");
    let reason = site.remote(1).label_when("other", LabelState::Empty).reason;
    assert!(
        reason.contains("line 2: its checksum is wrong") && chassis.process.log().contains(&reason),
        "{reason}"
    );
    site.remote(1).put(&other);
    assert_eq!(fs::read_to_string(reason.rsplit_once(" as ").unwrap().1).unwrap(), damaged);
}
