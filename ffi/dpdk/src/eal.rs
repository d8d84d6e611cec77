//! Starting DPDK's environment, and making threads known to it.

use std::{
    ffi::{CStr, CString, c_int},
    marker::PhantomData,
    sync::{LazyLock, Once},
};

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};

use crate::Error;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Of the library that is loaded, such as "DPDK 24.11.0".
pub fn version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        // SAFETY: it returns a static, terminated string, which only its first call writes.
        unsafe { CStr::from_ptr(dpdk_sys::rte_version()) }.to_string_lossy().into_owned()
    });
    &VERSION
}

/// Proof that the environment has started.
#[derive(Clone, Copy)]
pub struct Eal(());

impl Eal {
    /// Starts the environment, which works once a process. The caller keeps its CPU affinity.
    pub fn start(arguments: &[String]) -> Result<Self, Error> {
        const ACTION: &str = "start DPDK";
        static STARTED: Once = Once::new();
        let mut result = Err(Error::new(ACTION, "it has been started before"));
        STARTED.call_once(|| {
            result = (|| {
                // DPDK may keep and rewrite its arguments, so they are leaked.
                let argv = ["tenbind"]
                    .into_iter()
                    .chain(arguments.iter().map(String::as_str))
                    .map(|argument| CString::new(argument).map(CString::into_raw))
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(|error| Error::new(ACTION, error))?;
                let argc = c_int::try_from(argv.len()).map_err(|e| Error::new(ACTION, e))?;
                let argv = [argv, vec![std::ptr::null_mut()]].concat().leak();
                let affinity = sched_getaffinity(THIS_THREAD).map_err(|e| Error::new(ACTION, e))?;

                // SAFETY: `argv` holds `argc` terminated strings that are never freed.
                if unsafe { dpdk_sys::rte_eal_init(argc, argv.as_mut_ptr()) } < 0 {
                    return Err(Error::last(ACTION));
                }
                sched_setaffinity(THIS_THREAD, &affinity).map_err(|e| Error::new(ACTION, e))?;
                Ok(Self(()))
            })();
        });
        result
    }

    /// Pins the calling thread, then registers it, so that it gets its own cache in each pool.
    pub fn adopt_thread(self, cpu: usize) -> Result<WorkerThread, Error> {
        let mut cpus = CpuSet::new();
        cpus.set(cpu)
            .and_then(|()| sched_setaffinity(THIS_THREAD, &cpus))
            .map_err(|error| Error::new(format!("pin a thread to CPU {cpu}"), error))?;
        self.register_thread()
    }

    /// The same on any CPU.
    pub fn register_thread(self) -> Result<WorkerThread, Error> {
        // SAFETY: the environment has started.
        if unsafe { dpdk_sys::rte_thread_register() } < 0 {
            return Err(Error::last("register a thread with DPDK"));
        }
        Ok(WorkerThread(PhantomData))
    }
}

/// Keeps the thread that made it registered.
pub struct WorkerThread(PhantomData<*const ()>);

impl WorkerThread {
    /// Runs those that drivers set when this thread started their devices, such as ena's watchdog.
    pub fn run_timers(&self) {
        // SAFETY: the thread is registered. With no timers it returns an error, and does nothing.
        unsafe { dpdk_sys::rte_timer_manage() };
    }
}

impl Drop for WorkerThread {
    fn drop(&mut self) {
        // SAFETY: the type is not `Send`, so this is the thread that registered.
        unsafe { dpdk_sys::rte_thread_unregister() }
    }
}
