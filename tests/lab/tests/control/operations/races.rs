//! Two pushes at once, of which one is held up on its way to a chassis.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use nix::sys::signal::Signal;
use tenbin_lab::{Host, Process, Site, output_of, wait_until};

use super::{ALL, Fleet, assert_says, web};
use crate::cli::assert_fails;

/// Passes TCP on to a chassis's API, and can hold back what its callers send.
#[derive(Default)]
struct Relay {
    sent: AtomicUsize,
    /// Past this many bytes, it waits for the gate.
    allowed: AtomicUsize,
    gate: Mutex<()>,
}

impl Relay {
    /// Returns it with its URL.
    fn start(host: &Host, chassis: u8) -> (Arc<Self>, String) {
        let (relay, host, address) =
            (Arc::new(Self::default()), host.clone(), Site::address(chassis));
        let (listener, this) =
            (host.enter(|| TcpListener::bind((address, 8443))).unwrap(), relay.clone());
        thread::spawn(move || {
            for caller in listener.incoming().map(Result::unwrap) {
                let api = host.enter(|| TcpStream::connect((address, 443))).unwrap();
                let [mut from_api, mut to_caller] =
                    [&api, &caller].map(|it| it.try_clone().unwrap());
                thread::spawn(move || {
                    io::copy(&mut from_api, &mut to_caller).and(to_caller.shutdown(Shutdown::Write))
                });
                let this = this.clone();
                thread::spawn(move || this.pass_on(caller, api));
            }
        });
        (relay, format!("{address}:8443"))
    }

    fn pass_on(&self, mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
        let mut piece = [0; 4096];
        while let len @ 1.. = from.read(&mut piece)? {
            self.sent.fetch_add(len, SeqCst);
            if self.is_holding() {
                drop(self.gate.lock());
            }
            to.write_all(&piece[..len])?;
        }
        to.shutdown(Shutdown::Write)
    }

    fn is_holding(&self) -> bool {
        self.sent.load(SeqCst) > self.allowed.load(SeqCst)
    }
}

#[test]
fn of_two_pushes_at_once_one_wins_everywhere_and_the_other_says_so() {
    let fleet = Fleet::apart(0);
    let slices = [11, 12, 13].map(|backend| web(1000..1300, backend));
    let digests = [0, 1, 2].map(|index| fleet.save(&format!("{index}.json"), &slices[index]));
    let (size, mut losses) = (slices[0].to_string().len(), 0);

    for held_up in [1, 2] {
        let (relay, url) = Relay::start(&fleet.chassis[usize::from(held_up) - 1].host, held_up);
        let urls =
            [1, 2, 3].map(|number| if number == held_up { url.clone() } else { Site::url(number) });
        // In the middle of its first slice, and of its second.
        // The other push may also be of the slice that is there, which changes no digest.
        for (halves, condition, other) in [
            (1, "", 2),
            (3, "", 2),
            (3, "", 0),
            (1, " --if-match OLD", 2),
            (3, " --if-match OLD", 2),
        ] {
            output_of(&mut fleet.tenbin(ALL, "push 0.json"));
            let (condition, gate) = (condition.replace("OLD", &digests[0]), relay.gate.lock());
            relay.sent.store(0, SeqCst);
            relay.allowed.store(halves * size / 2, SeqCst);
            let mut command =
                fleet.tenbin(ALL, &format!("push 1.json --chassis {}{condition}", urls.join(",")));
            let mut first = Process::start(&mut command, &fleet.site.path("first.log"));
            wait_until("the push to be held up", || {
                relay.is_holding() || first.exit_status().is_some()
            });
            let second =
                fleet.tenbin(ALL, &format!("push {other}.json{condition}")).output().unwrap();
            drop(gate);

            let (has_first_won, [winner, rest @ ..]) = (first.wait().success(), fleet.digests());
            let story = format!("lb0{held_up} at {halves}{condition}: {} {second:?}", first.log());
            assert_eq!(rest, [&*winner; 2], "{story}");
            assert_eq!(winner, digests[if has_first_won { 1 } else { other }], "{story}");
            // A plain push that had ended before the other reached any chassis has not lost.
            assert!(
                second.status.success() != has_first_won || has_first_won && condition.is_empty(),
                "{story}"
            );
            losses +=
                usize::from(first.log().contains("another push came at the same time, and won"));
        }
    }
    assert!(losses > 0);
}

#[test]
fn a_chassis_that_hangs_holds_a_command_up_for_as_long_as_the_flag_says() {
    let fleet = Fleet::apart(0);
    let digest = fleet.save("web.json", &web(80..81, 11));
    let (relay, url) = Relay::start(&fleet.chassis[0].host, 1);
    // Its status passes, so without the flag this would wait for longer than the lab does.
    let (large, _gate) = (fleet.save("large.json", &web(1000..1300, 11)), relay.gate.lock());
    relay.allowed.store(20_000, SeqCst);
    let mut push = fleet.tenbin(ALL, &format!("push large.json --timeout 2 --chassis {url}"));
    assert_fails(&mut push, "no answer in time");
    assert_ne!(fleet.digests()[0], large);

    fleet.chassis[0].process.signal(Signal::SIGSTOP);
    let shown = assert_fails(&mut fleet.tenbin(ALL, "push web.json --timeout 2s"), &Site::url(1));
    assert_says(&shown, &["lb02", "lb03", &digest]);
}
