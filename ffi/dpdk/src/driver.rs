//! What drivers need that they don't report. Each entry is from DPDK 22.11's source.

#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Quirks {
    /// It has no card to restart, and its arguments set its real MTU.
    pub is_software: bool,
    /// Its host may refuse it all-multicast, and report success.
    pub is_virtual_function: bool,
    /// Some of its cards take only such a number of queues.
    pub wants_power_of_two_queues: bool,
    /// It rounds a buffer's size down to one.
    pub wants_power_of_two_buffers: bool,
    /// It reports more.
    pub(crate) has_one_queue: bool,
    /// It gets only the tagged frames that it has asked for. Other drivers get all, until they ask.
    pub(crate) filters_vlans: bool,
    /// Though asked not to.
    pub(crate) may_strip_tags: bool,
    pub(crate) needs_padding: bool,
    /// It offers UDP checksums that some of its cards compute only for IPv4.
    pub(crate) has_unsound_offload: bool,
    /// It knows what it is only once it has been configured, and sends LACPDUs only in a burst.
    pub(crate) is_bond: bool,
    /// Others are stopped and started, since they have no reset, or can't survive one that fails.
    pub(crate) recovers_by_reset: bool,
    /// After any other error than `EAGAIN`, a further reset would crash.
    pub(crate) resets_only_once: bool,
}

impl Quirks {
    pub(crate) fn of(driver: &str) -> Self {
        let plain = Self::default();
        let virtual_function = Self {
            is_virtual_function: true,
            filters_vlans: true,
            recovers_by_reset: true,
            ..plain
        };
        match driver {
            "net_iavf" => Self { may_strip_tags: true, ..virtual_function },
            "net_ixgbe_vf" => {
                Self { wants_power_of_two_queues: true, resets_only_once: true, ..virtual_function }
            }
            "net_ena" => Self { has_unsound_offload: true, recovers_by_reset: true, ..plain },
            "net_bnxt" => Self { needs_padding: true, ..plain },
            "net_vmxnet3" => Self { wants_power_of_two_queues: true, ..plain },
            "net_virtio" => Self { filters_vlans: true, ..plain },
            "net_e1000_em" => {
                Self { has_one_queue: true, wants_power_of_two_buffers: true, ..plain }
            }
            "net_bonding" => Self { is_software: true, is_bond: true, ..plain },
            "net_af_packet" | "net_af_xdp" | "net_memif" | "net_null" | "net_pcap" | "net_ring"
            | "net_tap" | "net_vhost" | "net_virtio_user" => Self { is_software: true, ..plain },
            _ => plain,
        }
    }
}
