//! The threads: one pinned to each worker's CPU, and one for the taps.

mod monitor;
mod scanner;

use std::{
    fs::File,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Instant,
};

use anyhow::{Context, Result};
use dpdk::Eal;
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};
use tenbin_forward::{Capacity, InstructionSet, Millis, Steering, Tables};
use tenbin_worker::{
    Adoptions, Assembly, Captures, Control, FlowLogReader, Idle, Layer2Path, Link, Reports, View,
    Worker,
};
use tracing::info;

pub(crate) use self::{
    monitor::{Vitals, monitor},
    scanner::{Batch, Scanner},
};
use crate::{
    config::{self, Chassis},
    devices::Ports,
    preflight::machine::Machine,
};

/// The time as workers have it.
#[derive(Clone, Copy)]
pub(crate) struct Clock(pub(crate) Instant);

impl Clock {
    pub(crate) fn now(self) -> Millis {
        self.0.elapsed().into()
    }
}

/// The control side's ends of the rings. Each goes to the one part that serves it.
pub(crate) struct Ends {
    pub(crate) control: Control,
    pub(crate) scanner: Scanner,
    /// For scans that go at a reader's pace.
    pub(crate) bulk_scanner: Scanner,
    pub(crate) reports: Reports,
    pub(crate) adoptions: Adoptions,
    pub(crate) captures: Captures,
    pub(crate) layer2: Layer2Path,
    pub(crate) flow_log: FlowLogReader,
}

/// Dropping it stops the threads, waits for them, and closes the ports.
pub(crate) struct Workers {
    pub(crate) view: View,
    pub(crate) clock: Clock,
    ports: Ports,
    threads: Vec<JoinHandle<()>>,
}

/// Moves this thread, and those that it starts, off the workers' CPUs and onto the NICs' NUMA node,
/// as far as any CPU is left. The tables that they build then land on that node.
pub(crate) fn keep_off_their_cpus(chassis: &Chassis) -> Result<()> {
    let (this_thread, near) = (Pid::from_raw(0), Machine::this().cpus_near_ports(chassis));
    let mut others = sched_getaffinity(this_thread)?;
    chassis.dpdk.workers.iter().try_for_each(|&cpu| others.unset(cpu))?;
    let mut near_others = others;
    let mut far = (0..CpuSet::count()).filter(|cpu| !near.contains(cpu));
    far.try_for_each(|cpu| near_others.unset(cpu))?;
    for cpus in [near_others, others] {
        match sched_setaffinity(this_thread, &cpus) {
            // The set is empty.
            Err(nix::errno::Errno::EINVAL) => {}
            result => return Ok(result?),
        }
    }
    Ok(())
}

impl Workers {
    /// Returns once every worker has its flow tables.
    pub(crate) fn start(
        chassis: &Chassis,
        (eal, steering, links): (Eal, Arc<Steering>, Vec<Vec<Link>>),
        (ports, taps): (Ports, Vec<File>),
        tables: Arc<Tables>,
    ) -> Result<(Self, Ends)> {
        let cpus = &chassis.dpdk.workers;
        let Assembly {
            mut control,
            surveys: mut scans,
            reports,
            adoptions,
            captures,
            mut host_path,
            seats,
        } = tenbin_worker::assemble(cpus.len(), tables);
        let (view, epoch) = (control.view(), Instant::now());
        let bulk_scans = scans.take_second_lane().context("no lane for bulk copies")?;
        let [scanner, bulk_scanner] = [scans, bulk_scans].map(|s| Scanner::new(s, view.clone()));
        let layer2 = host_path.take_layer2().context("no path for adverts")?;
        let mut flow_log = control.take_flow_log().context("no reader for the flow log")?;
        // Before the first packet.
        flow_log.set_on(chassis.flow_log.is_some());
        let ends =
            Ends { control, scanner, bulk_scanner, reports, adoptions, captures, layer2, flow_log };
        let mut workers = Self { view, clock: Clock(epoch), ports, threads: vec![] };
        workers.spawn("taps".into(), move || host_path.run(&taps))?;

        let config::Flows { ipv4, ipv6 } = chassis.flows;
        let capacity =
            Capacity { ipv4: ipv4.div_ceil(cpus.len()), ipv6: ipv6.div_ceil(cpus.len()) };
        let idle = if chassis.dpdk.idle == config::Idle::Sleep { Idle::Sleep } else { Idle::Poll };
        info!(workers = cpus.len(), instruction_set = %InstructionSet::best(), "starting");
        let (report, failures) = mpsc::channel();
        for (index, ((rings, links), &cpu)) in seats.into_iter().zip(links).zip(cpus).enumerate() {
            let (steering, report) = (steering.clone(), report.clone());
            workers.spawn(format!("worker{index}"), move || match eal.adopt_thread(cpu) {
                Ok(_registered) => {
                    let worker = Worker::new(rings, links, steering, capacity, rand::random());
                    drop(report);
                    worker.run(epoch, idle);
                }
                Err(error) => drop(report.send(error)),
            })?;
        }
        drop(report);
        failures.recv().map_or(Ok((workers, ends)), |error| Err(error.into()))
    }

    fn spawn(&mut self, name: String, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.threads.push(thread::Builder::new().name(name).spawn(work).context("start a thread")?);
        Ok(())
    }

    /// Or have been told to stop.
    pub(crate) fn all_running(&self) -> bool {
        self.view.is_stopping() || !self.threads.iter().any(JoinHandle::is_finished)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.view.stop();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        self.ports.close();
    }
}
