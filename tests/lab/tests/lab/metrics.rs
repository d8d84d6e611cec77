//! What a scrape says.

use tenbin_lab::{
    Lab, Options, PATIENCE, listener,
    plan::{Family::V4, LAN},
    slice,
};

use crate::udp_client;

#[test]
fn counters_match_the_traffic_and_survive_swaps() {
    let lab = Lab::new(Options::new(2, &["nat"]));
    let with_backends = |numbers: &[u8]| {
        let mut slice =
            slice([listener("UDP", 7, "nat", numbers.iter().map(|&n| LAN.host(V4, n)))]);
        slice["instances"][0]["name"] = "a \"quoted\\name\"}\nwith ../ lines".into();
        slice
    };
    let chassis = lab.start_chassis(&with_backends(&[11]));
    let send = |flows: usize| {
        let sockets: Vec<_> = (0..flows).map(|_| udp_client(&lab.client, V4)).collect();
        for socket in sockets.iter().flat_map(|socket| [socket; 5]) {
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket.send(&[0; 72]).and_then(|_| socket.recv(&mut [0; 72])).unwrap();
        }
        sockets
    };
    let _first = send(20);
    chassis.apply(&with_backends(&[12]));
    let _second = send(10);

    let metrics = chassis
        .metrics_when("the removed backend's flows to go", |m| m.total("flow_table_entries") == 20);
    for direction in ["in", "out"] {
        let labels = [("vip", "192.0.2.10"), ("direction", direction)];
        assert_eq!(metrics.sum("listener_packets_total", &labels), 150);
        assert_eq!(metrics.sum("listener_bytes_total", &labels), 150 * 100);
        assert_eq!(metrics.values("backend_packets_total", &labels), [50]);
    }
    assert_eq!(metrics.total("listener_new_flows_total"), 30);
    assert_eq!(metrics.sum("backend_new_flows_total", &[("backend", "198.51.100.12:7")]), 10);
    for gauge in ["listener_flows", "nat_ports_used", "nat_ports_busiest_backend"] {
        assert_eq!(metrics.total(gauge), 10, "{gauge}");
    }
    assert!(metrics.total("port_receive_packets_total") >= 300);
    let busy =
        metrics.0.lines().filter(|line| line.starts_with("tenbin_worker_busy_seconds_total"));
    assert_eq!(busy.filter(|line| !line.ends_with(" 0")).count(), 2);
}
