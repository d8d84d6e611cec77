//! When each address is announced by gratuitous ARP or an unsolicited neighbour advertisement.

use std::{collections::VecDeque, net::IpAddr, time::Duration};

/// Before each round, since a router may miss or police some.
const PAUSES: [Duration; 5] = [
    Duration::ZERO,
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(4),
];
/// Between two addresses: 5,000 a second.
const GAP: Duration = Duration::from_micros(200);
/// However long the last turn took.
const MOST_AT_ONCE: u32 = 200;

struct Batch {
    addresses: Vec<IpAddr>,
    next: usize,
    round: usize,
    pause: Duration,
}

/// For one label in one family.
#[derive(Default)]
pub(super) struct Schedule(VecDeque<Batch>);

impl Schedule {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn add(&mut self, addresses: impl Iterator<Item = IpAddr>) {
        let batch = Batch { addresses: addresses.collect(), next: 0, round: 0, pause: PAUSES[0] };
        self.0.extend(Some(batch).filter(|batch| !batch.addresses.is_empty()));
    }

    pub(super) fn pass_time(&mut self, time: Duration) {
        self.0.iter_mut().for_each(|batch| batch.pause = batch.pause.saturating_sub(time));
    }

    /// Those that have been announced least go first.
    pub(super) fn next(&mut self) -> Option<IpAddr> {
        let due = self.0.iter_mut().enumerate().filter(|(_, batch)| batch.pause.is_zero());
        let (index, batch) = due.min_by_key(|(_, batch)| batch.round)?;
        let address = batch.addresses[batch.next];
        batch.next = (batch.next + 1) % batch.addresses.len();
        if batch.next == 0 {
            batch.round += 1;
            match PAUSES.get(batch.round) {
                Some(&pause) => batch.pause = pause,
                None => drop(self.0.remove(index)),
            }
        }
        Some(address)
    }
}

/// How many addresses the whole chassis may announce after this long.
pub(super) fn allowance(time: Duration) -> u32 {
    u32::try_from(time.as_micros() / GAP.as_micros()).map_or(MOST_AT_ONCE, |n| n.min(MOST_AT_ONCE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_address_is_announced_five_times_and_a_new_one_goes_before_repeats() {
        let (mut schedule, tick) = (Schedule::default(), Duration::from_millis(10));
        let address = |number: u32| IpAddr::from(number.to_be_bytes());
        schedule.add((0..3000).map(address));
        let mut times = vec![vec![]; 3001];
        for now in (0..20_000).step_by(10) {
            if now == 1200 {
                schedule.add([address(3000)].into_iter());
            }
            schedule.pass_time(tick);
            for sent in (0..allowance(tick)).map_while(|_| schedule.next()) {
                let IpAddr::V4(sent) = sent else { unreachable!() };
                times[sent.to_bits() as usize].push(now);
            }
        }
        assert!(times.iter().all(|times| times.len() == 5));
        assert_eq!([times[0][0], times[2999][0], times[3000][0]], [0, 590, 1200]);
    }
}
