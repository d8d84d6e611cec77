//! How each driver differs, from DPDK 22.11's source and that of Linux's drivers for their hosts.

use std::ffi::CStr;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AllMulticast {
    Granted,
    /// bnxt's list of groups turns it off, and its filter for those is small.
    UntilListed,
    /// The host of an untrusted VF says yes, and does nothing.
    Pretended,
    /// There is no filter.
    Always,
}

#[derive(Clone, Copy)]
pub(crate) struct Model {
    pub(crate) driver: &'static CStr,
    /// What follows the device's name in the port's.
    pub(crate) port_suffix: &'static str,
    pub(crate) key_len: u8,
    /// Before the card has started, and after.
    pub(crate) table_sizes: [u16; 2],
    pub(crate) needs_power_of_two_queues: bool,
    pub(crate) takes_mtu_from_configure: bool,
    pub(crate) all_multicast: AllMulticast,
    pub(crate) most_groups: usize,
    /// Whether it does before it has been given any filter.
    pub(crate) drops_unlisted_vlans: bool,
    pub(crate) strips_tags: bool,
    pub(crate) pads: bool,
    pub(crate) sums_ipv6: bool,
    /// Otherwise stopping it cures it.
    pub(crate) needs_reset: bool,
    pub(crate) loses_mac_in_reset: bool,
    pub(crate) has_watchdog: bool,
}

const PLAIN: Model = Model {
    driver: c"net_i40e",
    port_suffix: "",
    key_len: 52,
    table_sizes: [512; 2],
    needs_power_of_two_queues: false,
    takes_mtu_from_configure: true,
    all_multicast: AllMulticast::Granted,
    most_groups: 0,
    drops_unlisted_vlans: false,
    strips_tags: false,
    pads: true,
    sums_ipv6: true,
    needs_reset: false,
    loses_mac_in_reset: false,
    has_watchdog: false,
};
const SHORT_KEY: Model = Model { key_len: 40, table_sizes: [128; 2], ..PLAIN };
const VIRTUAL_FUNCTION: Model = Model {
    all_multicast: AllMulticast::Pretended,
    most_groups: 16,
    drops_unlisted_vlans: true,
    needs_reset: true,
    loses_mac_in_reset: true,
    ..PLAIN
};

pub(crate) const MODELS: [Model; 10] = [
    PLAIN,
    Model { driver: c"net_ice", ..PLAIN },
    Model { driver: c"net_ixgbe", most_groups: 128, ..SHORT_KEY },
    Model { driver: c"net_iavf", table_sizes: [64; 2], strips_tags: true, ..VIRTUAL_FUNCTION },
    Model {
        driver: c"net_ixgbe_vf",
        key_len: 40,
        table_sizes: [0; 2],
        needs_power_of_two_queues: true,
        ..VIRTUAL_FUNCTION
    },
    Model {
        driver: c"mlx5_pci",
        port_suffix: "_mlx5_bond_0",
        table_sizes: [512, 2],
        takes_mtu_from_configure: false,
        most_groups: 128,
        ..SHORT_KEY
    },
    Model {
        driver: c"net_bnxt",
        table_sizes: [0, 64],
        all_multicast: AllMulticast::UntilListed,
        most_groups: 16,
        pads: false,
        ..SHORT_KEY
    },
    Model {
        driver: c"net_ena",
        takes_mtu_from_configure: false,
        all_multicast: AllMulticast::Always,
        sums_ipv6: false,
        needs_reset: true,
        has_watchdog: true,
        ..SHORT_KEY
    },
    Model {
        driver: c"net_vmxnet3",
        key_len: 0,
        table_sizes: [0, 64],
        needs_power_of_two_queues: true,
        ..PLAIN
    },
    // No card's, so that only `rte_eth_tx_prepare` can tell what it lacks.
    Model { driver: c"net_unknown", sums_ipv6: false, ..PLAIN },
];
