//! Registers the driver, and makes a port for each device.

use std::{
    collections::HashMap,
    ffi::{CStr, CString, c_int},
    ptr,
    sync::{Mutex, MutexGuard},
};

use crate::{bursts, card::Card, faults, model::MODELS, operations, sys::*};

/// It lasts as long as the process.
pub(crate) struct Device {
    pub(crate) port: *mut port,
    pub(crate) watchdog: *mut rte_timer,
    card: Mutex<Card>,
}

// SAFETY: the pointers are only given to DPDK, whose calls for events and timers take any thread.
unsafe impl Sync for Device {}

impl Device {
    pub(crate) fn card(&self) -> MutexGuard<'_, Card> {
        self.card.lock().expect("the card")
    }

    pub(crate) fn raise(&self, event: rte_eth_event_type) {
        // SAFETY: the port is never freed.
        unsafe { rte_eth_dev_callback_process(self.port, event, ptr::null_mut()) };
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER: extern "C" fn() = register;

extern "C" fn register() {
    let driver =
        vdev_driver { name: c"net_mock".as_ptr(), probe: Some(probe), ..Default::default() };
    // SAFETY: it is never freed.
    unsafe { rte_vdev_register(Box::leak(driver.into())) };
}

unsafe extern "C" fn probe(vdev: *mut vdev) -> c_int {
    assert!(
        // SAFETY: it returns a static, terminated string.
        unsafe { CStr::from_ptr(dpdk_sys::rte_version()) }.to_bytes().starts_with(b"DPDK 22.11"),
        "driver.h is for DPDK 22.11"
    );
    // SAFETY: the bus gives a device with its name and its arguments.
    let [name, arguments] = unsafe {
        [(*vdev).name, (*(*vdev).devargs).__bindgen_anon_1.args]
            .map(|it| CStr::from_ptr(it).to_string_lossy())
    };
    let arguments: HashMap<_, _> =
        arguments.split(',').filter_map(|it| it.split_once('=')).collect();
    let like = |driver: &CStr| driver.to_bytes() == arguments["like"].as_bytes();
    let model = MODELS.into_iter().find(|model| like(model.driver)).expect("a known driver");
    let name = CString::new(format!("{name}{}", model.port_suffix)).expect("a name");
    let (card, watch) = faults::plug_in(model, &arguments);

    // SAFETY: the port is new and ours, DPDK frees the address as it closes it, and the rest is leaked.
    unsafe {
        let port = rte_eth_dev_allocate(name.as_ptr());
        let (watchdog, mac) = (Box::into_raw(Box::default()), card.mac);
        let device = &*Box::leak(Box::new(Device { port, watchdog, card: card.into() }));
        let data = &mut *(*port).data;
        // DPDK would free the port's own private data.
        (*port).process_data = ptr::from_ref(device).cast_mut().cast();
        data.macs = rte_zmalloc(ptr::null(), size_of::<rte_ether_addr>(), 0).cast();
        (*data.macs).addr_bytes = mac;
        (*port).receive = Some(bursts::receive);
        (*port).transmit = Some(bursts::transmit);
        (*port).prepare = Some(bursts::prepare);
        (*port).operations = operations::table().leak().as_ptr();
        // DPDK takes a port's driver's name from its device.
        let driver =
            Box::leak(Box::new(vdev_driver { name: model.driver.as_ptr(), ..Default::default() }));
        let disguised =
            Box::leak(Box::new(vdev { driver: driver.lists[2..].as_ptr().cast(), ..*vdev }));
        (*port).device = disguised.lists[2..].as_mut_ptr().cast();
        if model.has_watchdog {
            rte_timer_subsystem_init();
        }
        rte_eth_dev_probing_finish(port);
        watch(device);
    }
    0
}
