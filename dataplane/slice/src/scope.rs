//! The rules that a slice must meet on the chassis that holds its label.

use std::{net::IpAddr, sync::Arc};

use crate::{Forwarding, Instance, Invalid, Listener, Prefix, Slice, require};

/// What the network team allows one label.
pub struct Scope<'a> {
    pub label: &'a str,
    pub vip_ranges: &'a [Prefix],
    pub backend_ranges: Option<&'a [Prefix]>,
    pub nat_addresses: &'a [IpAddr],
    /// The addresses of the chassis's ports, from which tunnelled packets come.
    pub port_addresses: &'a [IpAddr],
    /// Names an address that belongs to the chassis or to any of its labels.
    pub reserved: &'a dyn Fn(IpAddr) -> Option<&'static str>,
}

impl Scope<'_> {
    pub fn check(&self, slice: &Slice) -> Result<(), Invalid> {
        let (label, written) = (self.label, &slice.label);
        require!(written == label, "label", "is {written:?}, but the slice is for {label:?}");
        self.check_instances("instances", &slice.instances)
    }

    pub fn check_instances(&self, list: &str, instances: &[Arc<Instance>]) -> Result<(), Invalid> {
        let label = self.label;
        for (index, instance) in instances.iter().enumerate() {
            let check = || {
                for (index, &vip) in instance.addresses.iter().enumerate() {
                    require!(
                        Prefix::any_contains(self.vip_ranges, vip),
                        format_args!("addresses[{index}]"),
                        "{vip} is outside the vip_ranges of label {label:?}"
                    );
                }
                instance.listeners.iter().enumerate().try_for_each(|(index, listener)| {
                    self.check_listener(listener, &instance.addresses)
                        .map_err(|error| error.within("listeners", index))
                })
            };
            check().map_err(|error| error.within(list, index))?;
        }
        Ok(())
    }

    fn check_listener(&self, listener: &Listener, vips: &[IpAddr]) -> Result<(), Invalid> {
        let label = self.label;
        for (index, backend) in listener.backends.iter().enumerate() {
            let (field, address) = (format_args!("backends[{index}].address"), backend.address);
            let allowed = self.backend_ranges.is_none_or(|r| Prefix::any_contains(r, address));
            require!(allowed, field, "{address} is outside the backend_ranges of label {label:?}");
            if let Some(kind) = (self.reserved)(address) {
                return Err(Invalid::new(field, format_args!("{address} is {kind}")));
            }

            let family = family_of(address);
            let has_family = |all: &[IpAddr]| all.iter().any(|a| a.is_ipv4() == address.is_ipv4());
            let is_reached = has_family(vips) || listener.translate_family;
            if listener.forwarding == Forwarding::Nat && is_reached && !listener.preserve_source {
                let usable = has_family(self.nat_addresses);
                require!(
                    usable,
                    field,
                    "nat needs an {family} address in {label:?}'s nat_addresses"
                );
            } else if listener.forwarding.is_tunnel() {
                let usable = has_family(self.port_addresses);
                require!(usable, field, "a tunnel to it needs an {family} address on a port");
            }
        }
        for &vip in vips.iter().filter(|_| listener.health_check.is_some()) {
            let is_nat = listener.forwarding == Forwarding::Nat;
            for backend in listener.backends_for(vip) {
                let probed = if is_nat { backend.address } else { vip };
                let usable =
                    self.port_addresses.iter().any(|own| own.is_ipv4() == probed.is_ipv4());
                let family = family_of(probed);
                require!(usable, "healthCheck", "probes need an {family} address on a port");
            }
        }
        Ok(())
    }
}

fn family_of(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}
