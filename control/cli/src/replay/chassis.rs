//! An imaginary chassis: one worker and one port.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use tenbin_api::ListenerSettings;
use tenbin_forward::{
    BackendTraffic, Buffer, Builder, Capacity, DropReason, Handoff, HeapBuffer, HostKind, Label,
    Mac, Network, Origin, PacketSink, Pipeline, Port, PortId, Request, Route, Steering, Tables,
};

use super::{Arguments, capture::Record, report::Report};
use crate::{
    listener::{settings, title},
    offline,
};

pub(super) const PORT_MAC: Mac = [2, 0, 0, 0, 0, 0xaa];
pub(super) const ROUTER_MAC: Mac = [2, 0, 0, 0, 0, 0xbb];
const ROUTER: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1));
/// Fixed, so that the same input gives the same bytes.
const SEED: [u8; 32] = [0; 32];
const CAPACITY: Capacity = Capacity { ipv4: 1_000_000, ipv6: 250_000 };

pub(super) struct Chassis {
    builder: Builder,
    network: Network,
    tables: Arc<Tables>,
    pipeline: Pipeline<HeapBuffer>,
    recorder: Recorder,
}

/// Fills in a family that has no address from the benchmarking ranges, which no capture uses.
fn or_default(given: &[IpAddr], host: u8) -> Vec<IpAddr> {
    let v6 = Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, host.into());
    let defaults = [IpAddr::from(Ipv4Addr::new(198, 18, 0, host)), v6.into()];
    let missing = |default: &IpAddr| given.iter().all(|a| a.is_ipv4() != default.is_ipv4());
    given.iter().copied().chain(defaults.into_iter().filter(missing)).collect()
}

/// Every backend is on the link, with a MAC address that ends as its IP address does. Everything
/// else is behind one router.
fn network(label: &Label, port: Port) -> Network {
    let mut network = Network { ports: vec![port], ..Network::default() };
    network.neighbours.insert((0, ROUTER), ROUTER_MAC);
    for (_, _, listener) in label.slice.listeners() {
        for address in listener.backends.iter().map(|backend| backend.address) {
            let [.., a, b, c, d] = match address {
                IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                IpAddr::V6(address) => address.octets(),
            };
            if network.neighbours.insert((0, address), [2, 1, a, b, c, d]).is_none() {
                network.routes.push(Route::via(address.into(), None));
            }
        }
    }
    let everywhere = ["0.0.0.0/0", "::/0"].into_iter().flat_map(str::parse);
    network.routes.extend(everywhere.map(|prefix| Route::via(prefix, Some(ROUTER))));
    network
}

impl Chassis {
    pub(super) fn new(arguments: &Arguments) -> Result<Self> {
        let label = offline::label(&arguments.slice, or_default(&arguments.nat_address, 2))?;
        for address in &arguments.nat_address {
            let is_vip = label.slice.instances.iter().any(|i| i.addresses.contains(address));
            ensure!(!is_vip, "--nat-address {address} is one of the slice's VIPs");
        }
        let addresses = or_default(&arguments.source, 1);
        let network =
            network(&label, Port { mac: PORT_MAC, mtu: arguments.mtu, addresses, up: true });
        let mut builder = Builder::new(1);
        builder.set_network(network.clone());
        builder.set_labels(&[label])?;
        let pipeline = Pipeline::new(0, Arc::new(Steering::new(1, 1, SEED)), CAPACITY, SEED);
        let (tables, recorder) = (builder.build(), Recorder::default());
        Ok(Self { builder, network, tables, pipeline, recorder })
    }

    /// The frames that the port sends when this packet arrives.
    pub(super) fn receive(&mut self, record: &Record, elapsed: Duration) -> Vec<Vec<u8>> {
        let (now, recorder) = (elapsed.into(), &mut self.recorder);
        self.pipeline.maintain(&self.tables, now, recorder);

        recorder.report.received += 1;
        match record.link.to_ethernet(&record.data).filter(|_| !record.is_cut) {
            Some(frame) => {
                self.pipeline.process(&self.tables, now, 0, [HeapBuffer::new(&frame)], recorder)
            }
            None => recorder.discard(HeapBuffer::new(&[]), DropReason::Truncated),
        }

        if let Some(Request::LowerPathMtu { backend, mtu }) = recorder.request.take()
            && self.network.neighbours.contains_key(&(0, backend))
            && self.network.path_mtus.get(&backend).is_none_or(|&known| mtu < known)
        {
            self.network.path_mtus.insert(backend, mtu);
            self.builder.set_network(self.network.clone());
            self.tables = self.builder.build();
        }
        std::mem::take(&mut recorder.frames)
    }

    pub(super) fn finish(mut self) -> Report {
        self.pipeline.flush(&mut self.recorder);
        let mut listeners: Vec<_> = self.builder.traffic().collect();
        listeners.sort_unstable_by_key(|listener| listener.service);
        let rows = listeners.into_iter().flat_map(|listener| {
            let (service, all) =
                (listener.service, ListenerSettings::of(listener.instance, listener.spec));
            let (name, notes) =
                (title(service.protocol, service.endpoint(), &all), settings(&all).join(", "));
            let used =
                listener.backends.into_iter().filter(|backend| backend.traffic.packets_in > 0);
            used.map(move |BackendTraffic { endpoint, traffic, .. }| {
                let packets = traffic.packets_in + traffic.packets_out;
                [
                    name.clone(),
                    endpoint.to_string(),
                    traffic.new_flows.to_string(),
                    packets.to_string(),
                    notes.clone(),
                ]
            })
        });
        Report { backends: rows.collect(), ..self.recorder.report }
    }
}

#[derive(Default)]
struct Recorder {
    report: Report,
    frames: Vec<Vec<u8>>,
    request: Option<Request>,
}

impl PacketSink for Recorder {
    type Buffer = HeapBuffer;

    fn allocate(&mut self) -> Option<HeapBuffer> {
        Some(HeapBuffer::new(&[]))
    }

    fn transmit(&mut self, _: PortId, packet: HeapBuffer, origin: Origin) {
        match origin {
            Origin::Forwarded => self.report.forwarded += 1,
            Origin::Generated => self.report.generated += 1,
        }
        self.frames.push(packet.data().into());
    }

    fn pass_to_host(&mut self, _: PortId, _: HeapBuffer, _: HostKind) {
        self.report.to_host += 1;
    }

    fn discard(&mut self, _: HeapBuffer, reason: DropReason) {
        *self.report.dropped.entry(reason).or_default() += 1;
    }

    fn hand_off(&mut self, _: usize, _: Handoff<HeapBuffer>) {
        unreachable!("the only worker owns every flow");
    }

    fn request(&mut self, request: Request) {
        self.request = Some(request);
    }
}
