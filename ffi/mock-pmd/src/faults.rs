//! The card's surroundings: its cable, and the faults that a test brings about.

use std::{
    collections::HashMap, fs::File, os::unix::net::UnixDatagram, sync::mpsc, thread, time::Duration,
};

use nix::sched::{CloneFlags, setns};
use tun_rs::{DeviceBuilder, Layer};

use crate::{
    card::{Card, Settings},
    model::Model,
    probe::Device,
    sys::*,
};

/// Returns the card, and what starts watching it.
pub(crate) fn plug_in(
    model: Model,
    arguments: &HashMap<&str, &str>,
) -> (Card, impl FnOnce(&'static Device) + use<>) {
    let [tap, namespace, control] =
        ["tap", "netns", "control"].map(|key| arguments[key].to_owned());
    let ((cables, cable), (devices, device)) = (mpsc::channel(), mpsc::channel::<&Device>());
    let number = tap.bytes().last().expect("a name");
    thread::spawn(move || {
        let _ = std::fs::remove_file(&control);
        let control = UnixDatagram::bind(control).expect("the control socket");
        control.set_read_timeout(Some(Duration::from_millis(5))).expect("a timeout");
        setns(File::open(namespace).expect("a namespace"), CloneFlags::CLONE_NEWNET).expect("root");
        let cable =
            DeviceBuilder::new().name(tap).layer(Layer::L2).inherit_enable_state().build_sync();
        let cable = cable.and_then(|it| it.set_nonblocking(true).map(|()| it)).expect("the tap");
        cables.send(cable).expect("the probe");
        let (device, mut command) = (device.recv().expect("the probe"), [0; 32]);
        loop {
            let len = control.recv(&mut command).unwrap_or(0);
            let event = suffer(&mut device.card(), &String::from_utf8_lossy(&command[..len]));
            event.into_iter().for_each(|event| device.raise(event));
        }
    });
    let card = Card {
        model,
        cable: cable.recv().expect("the tap"),
        mac: [2, 0, 0, 0, 0xca, number],
        settings: Settings::default(),
        has_link: true,
        is_stalled: false,
        is_hung: false,
        slowness: 0,
        bursts: 0,
        failing_resets: 0,
        discards: 0,
    };
    (card, move |device| devices.send(device).expect("the thread"))
}

/// Returns the event that the driver then raises.
fn suffer(card: &mut Card, fault: &str) -> Option<rte_eth_event_type> {
    card.has_link = card.cable.is_running().expect("the tap's flags");
    match fault {
        "" => {}
        "stall" => card.is_stalled = true,
        "congest" => card.slowness = 8,
        "hang" => card.is_hung = true,
        "reset" | "reset slowly" => {
            (card.is_hung, card.failing_resets) = (true, u32::from(fault != "reset") * 2);
            return Some(RTE_ETH_EVENT_INTR_RESET);
        }
        "recover" => {
            card.is_hung = true;
            return Some(RTE_ETH_EVENT_ERR_RECOVERING);
        }
        "recovered" => {
            (card.is_hung, card.settings.takes_all_multicast) = (false, false);
            card.settings.table.clear();
            return Some(RTE_ETH_EVENT_RECOVERY_SUCCESS);
        }
        "vanish" => {
            card.is_hung = true;
            return Some(RTE_ETH_EVENT_INTR_RMV);
        }
        _ => panic!("no fault is called {fault:?}"),
    }
    None
}
