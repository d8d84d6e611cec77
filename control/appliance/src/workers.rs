//! The threads: one pinned to each worker's CPU, and one for the taps.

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
use tenbin_forward::{Capacity, Millis, Steering, Tables};
use tenbin_worker::{Adoptions, Assembly, Captures, Control, Idle, Link, Reports, Surveys, Worker};

use crate::{
    config::{self, Chassis},
    preflight::machine::Machine,
};

/// A worker that has stood still for this many pulses in a row is stuck.
const MISSED_PULSES: u32 = 10;

/// The time as workers have it.
#[derive(Clone, Copy)]
pub(crate) struct Clock(pub(crate) Instant);

impl Clock {
    pub(crate) fn now(self) -> Millis {
        self.0.elapsed().into()
    }
}

/// The rings that tasks of their own serve.
pub(crate) struct Ends {
    pub(crate) surveys: Surveys,
    pub(crate) reports: Reports,
    pub(crate) adoptions: Adoptions,
    pub(crate) captures: Captures,
}

/// Dropping it stops the threads and waits for them.
pub(crate) struct Workers {
    pub(crate) control: Control,
    pub(crate) clock: Clock,
    /// Each worker's last pulse, and how often it has been the same.
    pulses: Vec<(u64, u32)>,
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
        taps: Vec<File>,
        tables: Arc<Tables>,
    ) -> Result<(Self, Ends)> {
        let cpus = &chassis.dpdk.workers;
        let Assembly { control, surveys, reports, adoptions, captures, host_path, seats } =
            tenbin_worker::assemble(cpus.len(), tables);
        let (ends, epoch) = (Ends { surveys, reports, adoptions, captures }, Instant::now());
        let pulses = vec![(0, 0); cpus.len()];
        let mut workers = Self { control, clock: Clock(epoch), pulses, threads: vec![] };
        workers.spawn("taps".into(), move || host_path.run(&taps))?;

        let config::Flows { ipv4, ipv6 } = chassis.flows;
        let capacity =
            Capacity { ipv4: ipv4.div_ceil(cpus.len()), ipv6: ipv6.div_ceil(cpus.len()) };
        let idle = if chassis.dpdk.idle == config::Idle::Sleep { Idle::Sleep } else { Idle::Poll };
        let (report, failures) = mpsc::channel();
        for (index, ((seat, links), &cpu)) in seats.into_iter().zip(links).zip(cpus).enumerate() {
            let (steering, report) = (steering.clone(), report.clone());
            workers.spawn(format!("worker{index}"), move || match eal.adopt_thread(cpu) {
                Ok(_registered) => {
                    let worker = Worker::new(seat, links, steering, capacity, rand::random());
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

    /// Counts calls and not time, so that a pause of the whole process blames no worker.
    pub(crate) fn take_pulses(&mut self) {
        for ((last, missed), stats) in self.pulses.iter_mut().zip(self.control.stats()) {
            let stood_still = std::mem::replace(last, stats.pulse.get()) == *last;
            *missed = if stood_still { missed.saturating_add(1) } else { 0 };
        }
    }

    pub(crate) fn stuck(&self) -> Option<usize> {
        self.pulses.iter().position(|&(_, missed)| missed >= MISSED_PULSES)
    }

    /// Or have been told to stop.
    pub(crate) fn all_running(&self) -> bool {
        self.control.is_stopping() || !self.threads.iter().any(JoinHandle::is_finished)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.control.stop();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
