//! One member's receive, mux and transmit machines (IEEE 802.1AX, 6.4). It has no I/O and no clock.

use std::time::Duration;

use tenbin_forward::Mac;

use super::pdu::{Info, Lacpdu, state::*};

/// Whatever the partner asks for, so that it can afford to miss some.
const PERIOD: Duration = Duration::from_secs(1);
const SHORT_TIMEOUT_TIME: Duration = Duration::from_secs(3);
/// A flood crowds LACPDUs out of a receive queue, so such time counts for less: it makes the short
/// timeout the long one.
const FLOOD_DISCOUNT: u32 = 30;
/// The standard allows three LACPDUs in a period.
const MOST_IN_A_PERIOD: usize = 3;

/// Links that may be aggregated have the same: the partner's system and key, and its port if that
/// must stay alone.
pub(super) type Group = (u16, Mac, u16, Option<u16>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Receive {
    Disabled,
    Expired,
    Defaulted,
    Current,
}

pub(super) struct Member {
    actor: Info,
    partner: Info,
    receive: Receive,
    /// The partner knows who we are, and has put its port in the aggregate.
    is_partner_in_sync: bool,
    silence: Duration,
    needs_to_transmit: bool,
    /// How long ago each of the latest LACPDUs was sent, oldest first.
    sent: [Duration; MOST_IN_A_PERIOD],
}

impl Member {
    pub(super) fn new(system: Mac, port: u16) -> Self {
        const MIDDLE: u16 = 0x8000;
        let state = ACTIVE | SHORT_TIMEOUT | AGGREGATABLE | DEFAULTED;
        Self {
            actor: Info {
                system_priority: MIDDLE,
                system,
                key: 1,
                port_priority: MIDDLE,
                port,
                state,
            },
            partner: Info::default(),
            receive: Receive::Disabled,
            is_partner_in_sync: false,
            silence: Duration::ZERO,
            needs_to_transmit: false,
            sent: [PERIOD; _],
        }
    }

    fn enter(&mut self, receive: Receive) {
        (self.receive, self.silence, self.is_partner_in_sync) = (receive, Duration::ZERO, false);
        self.partner.state &= !IN_SYNC;
        if receive == Receive::Defaulted {
            self.partner = Info::default();
        }
    }

    pub(super) fn pass_time(&mut self, time: Duration, has_link: bool, is_flooded: bool) {
        self.sent = self.sent.map(|age| age + time);
        self.silence += if is_flooded { time / FLOOD_DISCOUNT } else { time };
        let is_overdue = self.silence > SHORT_TIMEOUT_TIME;
        match self.receive {
            _ if !has_link => self.enter(Receive::Disabled),
            Receive::Disabled => {
                self.enter(Receive::Expired);
                self.needs_to_transmit = true;
            }
            Receive::Current if is_overdue => self.enter(Receive::Expired),
            Receive::Expired if is_overdue => self.enter(Receive::Defaulted),
            _ => {}
        }
    }

    pub(super) fn hear(&mut self, Lacpdu { actor: partner, partner: echo }: Lacpdu) {
        // Our own, from a switch that floods them or a cable between two members.
        if self.receive == Receive::Disabled || partner.system == self.actor.system {
            return;
        }
        self.enter(Receive::Current);
        self.is_partner_in_sync = partner.has(IN_SYNC)
            && (echo.matches(&self.actor, AGGREGATABLE) || !partner.has(AGGREGATABLE));
        self.needs_to_transmit |= !partner.matches(&self.partner, AGGREGATABLE)
            || !echo.matches(&self.actor, ACTIVE | SHORT_TIMEOUT | AGGREGATABLE | IN_SYNC);
        self.partner = partner;
    }

    /// `None` while no partner is heard.
    pub(super) fn group(&self) -> Option<Group> {
        let Info { system_priority, system, key, port, .. } = self.partner;
        let alone = (!self.partner.has(AGGREGATABLE)).then_some(port);
        (self.receive == Receive::Current).then_some((system_priority, system, key, alone))
    }

    /// Takes the bond's choice of partner, and returns an LACPDU if one is due.
    pub(super) fn settle(&mut self, chosen: Option<Group>) -> Option<Lacpdu> {
        let is_selected = chosen.is_some() && chosen == self.group();
        let collects = is_selected && self.is_partner_in_sync;
        let bits = [
            (IN_SYNC, is_selected),
            (COLLECTING, collects),
            (DISTRIBUTING, collects && self.partner.has(COLLECTING)),
            (DEFAULTED, self.partner == Info::default()),
            (EXPIRED, self.receive == Receive::Expired),
        ];
        let state = (bits.iter().filter(|(_, is_set)| *is_set))
            .fold(ACTIVE | SHORT_TIMEOUT | AGGREGATABLE, |state, (bit, _)| state | bit);
        self.needs_to_transmit |= std::mem::replace(&mut self.actor.state, state) != state;

        let [oldest, .., latest] = self.sent;
        let is_due = latest >= PERIOD || (self.needs_to_transmit && oldest >= PERIOD);
        (is_due && self.receive != Receive::Disabled).then(|| {
            self.sent[0] = Duration::ZERO;
            self.sent.rotate_left(1);
            self.needs_to_transmit = false;
            Lacpdu { actor: self.actor, partner: self.partner }
        })
    }

    pub(super) fn collects(&self) -> bool {
        self.actor.has(COLLECTING)
    }

    pub(super) fn partner(&self) -> Option<Info> {
        self.group().map(|_| self.partner)
    }

    /// Why it sends no traffic.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        Some(match self.receive {
            _ if self.actor.has(DISTRIBUTING) => return None,
            Receive::Disabled => "the link is down",
            Receive::Expired | Receive::Defaulted => "no LACP partner is heard",
            Receive::Current if self.actor.has(IN_SYNC) => {
                "its LACP partner keeps it out of the aggregate"
            }
            Receive::Current => "its LACP partner is another than the bond's",
        })
    }
}
