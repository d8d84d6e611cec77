//! The control calls. DPDK gives each one of our ports, and valid pointers with their counts.

use std::{
    ffi::{c_int, c_uint, c_void},
    ptr,
};

use nix::errno::Errno::{self, EAGAIN, EBUSY, EINVAL, ENOSPC, EOPNOTSUPP};

use crate::{
    bursts::Queue,
    card::{MOST_QUEUES, Settings},
    model::AllMulticast,
    probe::Device,
    sys::*,
};

const COUNTER: &[u8] = b"rx_stat_discard\0";

pub(crate) fn table() -> Vec<*const c_void> {
    let mut table = vec![ptr::null(); OP_ROOM as usize];
    for (place, operation) in [
        (OP_CONFIGURE, configure as *const c_void),
        (OP_START, start as *const c_void),
        (OP_STOP, stop as *const c_void),
        (OP_CLOSE, close as *const c_void),
        (OP_RESET, reset as *const c_void),
        (OP_LINK_UPDATE, link_update as *const c_void),
        (OP_PROMISCUOUS_ENABLE, promiscuous_enable as *const c_void),
        (OP_ALLMULTICAST_ENABLE, allmulticast_enable as *const c_void),
        (OP_ALLMULTICAST_DISABLE, allmulticast_disable as *const c_void),
        (OP_MAC_ADDR_SET, mac_addr_set as *const c_void),
        (OP_SET_MC_ADDR_LIST, set_mc_addr_list as *const c_void),
        (OP_MTU_SET, mtu_set as *const c_void),
        (OP_STATS_GET, stats_get as *const c_void),
        (OP_XSTATS_GET, xstats_get as *const c_void),
        (OP_XSTATS_GET_NAMES, xstats_get_names as *const c_void),
        (OP_INFOS_GET, infos_get as *const c_void),
        (OP_VLAN_FILTER_SET, vlan_filter_set as *const c_void),
        (OP_RX_QUEUE_SETUP, rx_queue_setup as *const c_void),
        (OP_TX_QUEUE_SETUP, tx_queue_setup as *const c_void),
        (OP_RETA_UPDATE, reta_update as *const c_void),
    ] {
        table[place as usize] = operation;
    }
    table
}

fn refusal(errno: Errno) -> c_int {
    -(errno as c_int)
}

impl port {
    fn mock(&self) -> &'static Device {
        // SAFETY: `probe` put it there.
        unsafe { &*self.process_data.cast() }
    }

    fn shared(&mut self) -> &mut port_data {
        // SAFETY: an open port has its data, and DPDK makes one control call at a time.
        unsafe { &mut *self.data }
    }
}

extern "C" fn infos_get(port: &mut port, info: &mut rte_eth_dev_info) -> c_int {
    let card = port.mock().card();
    let (model, programmed) = (card.model, u16::try_from(card.settings.table.len()).ok());
    (info.max_rx_queues, info.max_tx_queues, info.max_mac_addrs) = (MOST_QUEUES, MOST_QUEUES, 1);
    (info.max_rx_pktlen, info.max_mtu) = (9728, 9702);
    (info.hash_key_size, info.flow_type_rss_offloads) = (model.key_len, FLOW_HASHES);
    let unprogrammed = model.table_sizes[usize::from(card.settings.is_started)];
    info.reta_size = programmed.filter(|&size| size > 0).unwrap_or(unprogrammed);
    (info.rx_offload_capa, info.tx_offload_capa) = (OFFLOAD_VLAN_FILTER, OFFLOAD_UDP_CHECKSUM);
    0
}

extern "C" fn configure(port: &mut port) -> c_int {
    let (mut card, data) = (port.mock().card(), port.shared());
    if card.model.needs_power_of_two_queues && !data.rx_count.is_power_of_two() {
        return refusal(EINVAL);
    }
    if card.model.takes_mtu_from_configure {
        card.settings.mtu = data.conf.rxmode.mtu.try_into().ok();
    }
    0
}

extern "C" fn mtu_set(port: &mut port, mtu: u16) -> c_int {
    let settings = &mut port.mock().card().settings;
    if settings.is_started {
        return refusal(EBUSY);
    }
    settings.mtu = Some(mtu);
    0
}

extern "C" fn rx_queue_setup(
    port: &mut port,
    index: u16,
    _descriptors: u16,
    _socket: c_uint,
    _config: *const c_void,
    pool: *mut dpdk_sys::rte_mempool,
) -> c_int {
    let queue = Box::into_raw(Queue { device: port.mock(), index: index.into(), pool }.into());
    // SAFETY: DPDK has made room for each queue.
    unsafe { port.shared().rx_queues.add(index.into()).write(queue.cast()) };
    0
}

extern "C" fn tx_queue_setup(port: &mut port, index: u16) -> c_int {
    let queue = Queue { device: port.mock(), index: index.into(), pool: ptr::null_mut() };
    // SAFETY: DPDK has made room for each queue.
    unsafe { port.shared().tx_queues.add(index.into()).write(Box::into_raw(queue.into()).cast()) };
    0
}

extern "C" fn start(port: &mut port) -> c_int {
    let (device, data) = (port.mock(), port.shared());
    let (mut card, rss) = (device.card(), data.conf.rx_adv_conf.rss_conf);
    // Only now, as several drivers do. One that has no table keeps its host's key.
    // SAFETY: a key has at least 40 bytes, and must outlast the configuration.
    let key = unsafe { rss.rss_key.cast::<[u8; 40]>().as_ref() };
    let key = key.filter(|_| card.model.table_sizes[1] > 0).copied().unwrap_or([0x6d; 40]);
    card.settings.key = (rss.rss_hf != 0).then(|| key.into());
    card.settings.queues = vec![Default::default(); data.rx_count.into()];
    card.settings.is_started = true;
    if card.model.has_watchdog {
        // SAFETY: the timer and the device are never freed.
        unsafe {
            assert_ne!(
                rte_lcore_id(),
                c_uint::MAX,
                "a thread that DPDK doesn't know can't set a timer"
            );
            let (period, argument) =
                (rte_get_tsc_hz() / 10, ptr::from_ref(device).cast_mut().cast());
            rte_timer_reset(
                device.watchdog,
                period,
                PERIODICAL,
                rte_lcore_id(),
                Some(watchdog),
                argument,
            );
        }
    }
    0
}

unsafe extern "C" fn watchdog(_: *mut rte_timer, device: *mut c_void) {
    // SAFETY: `start` passed it.
    let device = unsafe { &*device.cast::<Device>() };
    let is_hung = device.card().is_hung;
    is_hung.then(|| device.raise(RTE_ETH_EVENT_INTR_RESET));
}

extern "C" fn stop(port: &mut port) -> c_int {
    let mut card = port.mock().card();
    if card.model.has_watchdog {
        // SAFETY: the timer is never freed.
        unsafe { rte_timer_stop(port.mock().watchdog) };
    }
    card.settings = Settings::default();
    card.is_stalled &= card.model.needs_reset;
    0
}

extern "C" fn reset(port: &mut port) -> c_int {
    let mut card = port.mock().card();
    if !card.model.needs_reset {
        return refusal(EOPNOTSUPP);
    }
    if card.failing_resets > 0 {
        card.failing_resets -= 1;
        return refusal(EAGAIN);
    }
    (card.is_hung, card.is_stalled) = (false, false);
    card.mac[3] += u8::from(card.model.loses_mac_in_reset);
    // SAFETY: the port has one address.
    unsafe { (*port.shared().macs).addr_bytes = card.mac };
    0
}

extern "C" fn close(_: &mut port) -> c_int {
    0
}

extern "C" fn link_update(port: &mut port) -> c_int {
    let has_link = port.mock().card().has_link;
    let link = &mut port.shared().link;
    link.link_speed = 25_000;
    link.set_link_duplex(1);
    link.set_link_status(has_link.into());
    0
}

extern "C" fn mac_addr_set(port: &mut port, mac: &[u8; 6]) -> c_int {
    port.mock().card().mac = *mac;
    0
}

extern "C" fn promiscuous_enable(port: &mut port) -> c_int {
    let mut card = port.mock().card();
    card.settings.is_promiscuous = card.model.all_multicast != AllMulticast::Pretended;
    0
}

fn set_all_multicast(port: &port, is_on: bool) -> c_int {
    let mut card = port.mock().card();
    card.settings.takes_all_multicast = is_on;
    if card.model.all_multicast == AllMulticast::Always { refusal(EOPNOTSUPP) } else { 0 }
}

extern "C" fn allmulticast_enable(port: &mut port) -> c_int {
    set_all_multicast(port, true)
}

extern "C" fn allmulticast_disable(port: &mut port) -> c_int {
    set_all_multicast(port, false)
}

unsafe extern "C" fn set_mc_addr_list(
    port: &mut port,
    groups: *const [u8; 6],
    count: u32,
) -> c_int {
    let mut card = port.mock().card();
    match card.model.most_groups {
        0 => return refusal(EOPNOTSUPP),
        most if count as usize > most => return refusal(ENOSPC),
        _ => {}
    }
    // SAFETY: see the module.
    card.settings.groups = unsafe { std::slice::from_raw_parts(groups, count as usize) }.into();
    card.settings.takes_all_multicast &= card.model.all_multicast != AllMulticast::UntilListed;
    0
}

extern "C" fn vlan_filter_set(port: &mut port, id: u16) -> c_int {
    port.mock().card().settings.vlans.push(id);
    0
}

unsafe extern "C" fn reta_update(
    port: &mut port,
    groups: *const rte_eth_rss_reta_entry64,
    size: u16,
) -> c_int {
    let mut card = port.mock().card();
    if !card.settings.is_started || !card.model.table_sizes.contains(&size) {
        return refusal(EINVAL);
    }
    // SAFETY: see the module.
    let entry = |at: usize| unsafe { (*groups.add(at / 64)).reta[at % 64] };
    card.settings.table = (0..size.into()).map(entry).collect();
    0
}

extern "C" fn stats_get(_: &mut port) -> c_int {
    0
}

extern "C" fn xstats_get(
    port: &mut port,
    first: Option<&mut rte_eth_xstat>,
    room: c_uint,
) -> c_int {
    if let Some(first) = first.filter(|_| room > 0) {
        *first = rte_eth_xstat { id: 0, value: port.mock().card().discards };
    }
    1
}

extern "C" fn xstats_get_names(_: &mut port, first: Option<&mut [u8; 64]>, room: c_uint) -> c_int {
    if let Some(first) = first.filter(|_| room > 0) {
        first[..COUNTER.len()].copy_from_slice(COUNTER);
    }
    1
}
