//! Which chassis's flow log has a flow.

use std::net::SocketAddr;

use nix::sys::signal::Signal::SIGKILL;
use tenbin_lab::{
    FlowLog, crowd,
    fleet::{ECHO_PORTS, Fleet, Layout},
};

#[test]
fn a_spare_logs_no_copy_until_it_takes_over_and_then_logs_each_to_its_end() {
    let holdings = [200, 100].map(|preference| vec![Layout::holding(0, preference)]).into();
    let mut fleet = Fleet::new(Layout { holdings, ..Layout::n_plus_one() });
    let slice = |fleet: &Fleet, generation: u32, backend: usize| {
        let mut slice = fleet.slice(0, 3);
        slice["generation"] = generation.into();
        for listener in slice["instances"][0]["listeners"].as_array_mut().unwrap() {
            listener["backends"] =
                listener["backends"].as_array().unwrap()[2 * backend..][..2].into();
        }
        slice
    };
    let open = |fleet: &Fleet| {
        let vips = Fleet::vips(0).into_iter();
        let services = vips.flat_map(|vip| ECHO_PORTS.map(|(_, port)| SocketAddr::new(vip, port)));
        let streams = services.map(|to| crowd::connect(&fleet.lab().client, to).unwrap());
        Vec::from_iter(streams.map(|stream| (stream.local_addr().unwrap(), stream)))
    };
    let await_copies = |fleet: &Fleet, count| {
        fleet.chassis(2).metrics_when("the copies", |now| now.total("listener_flows") == count)
    };
    fleet.push(&slice(&fleet, 1, 0), &[1, 2]);
    fleet.await_order(0, &[1, 2]);

    // A log that a reload turns on has the flows that were open already.
    let early = open(&fleet);
    await_copies(&fleet, 4);
    let [active, spare] = [1, 2].map(|number| {
        let chassis = fleet.chassis(number);
        assert!(chassis.edit("[sync]", "[flow_log]\nfile = 'flows.jsonl'\n[sync]"));
        FlowLog::of(chassis, "flows.jsonl")
    });
    early.iter().for_each(|(client, _)| drop(active.record("active", *client)));
    fleet.push(&slice(&fleet, 2, 1), &[1, 2]);
    early.iter().for_each(|(client, _)| drop(active.record("end", *client)));
    await_copies(&fleet, 0);

    let flows = open(&fleet);
    let starts = Vec::from_iter(flows.iter().map(|(client, _)| active.record("start", *client)));
    await_copies(&fleet, 4);
    assert_eq!(spare.records(), [(); 0].map(serde_json::Value::from));
    fleet.stop(1, SIGKILL);
    for ((client, _), start) in flows.iter().zip(&starts) {
        let taken = spare.record("active", *client);
        assert_eq!([&taken["nat"], &taken["backend"]], [&start["nat"], &start["backend"]]);
        assert_eq!([&start["chassis"], &taken["chassis"]], ["lb01", "lb02"]);
    }
    fleet.push(&slice(&fleet, 3, 2), &[2]);
    for ((client, _), start) in flows.iter().zip(&starts) {
        let end = spare.record("end", *client);
        assert_eq!(end["reason"], "backendRemoved");
        if !start["nat"].is_null() {
            let holders = |at| FlowLog::holders(&[&active.0, &spare.0], start, at);
            assert_eq!(holders(end["time"].as_str().unwrap()), [client.to_string()]);
            assert_eq!(holders("9999"), [""; 0]);
        }
    }
}
