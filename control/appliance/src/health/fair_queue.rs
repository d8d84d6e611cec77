//! A queue in which tenants take turns by what their work costs (start-time fair queueing).

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use foldhash::HashMap;

use super::tenant::Tenant;

struct Account<T> {
    jobs: VecDeque<T>,
    /// On the virtual clock: when its next job may start.
    start: u64,
}

pub(super) struct FairQueue<T> {
    /// One without jobs stays until the clock reaches it, so that a pause forgives no debt.
    accounts: HashMap<Tenant, Account<T>>,
    /// Each account once, perhaps under an earlier start than it has by now.
    order: BinaryHeap<Reverse<(u64, Tenant)>>,
    clock: u64,
}

impl<T> FairQueue<T> {
    pub(super) fn new() -> Self {
        Self { accounts: HashMap::default(), order: BinaryHeap::new(), clock: 0 }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.order.is_empty()
    }

    pub(super) fn push(&mut self, tenant: Tenant, job: T) {
        let account = self.accounts.entry(tenant).or_insert_with(|| {
            self.order.push(Reverse((self.clock, tenant)));
            Account { jobs: VecDeque::new(), start: self.clock }
        });
        account.jobs.push_back(job);
    }

    /// The oldest job of the tenant that has been charged least.
    pub(super) fn pop(&mut self) -> Option<(Tenant, T)> {
        while let Some(Reverse((start, tenant))) = self.order.pop() {
            let account = self.accounts.get_mut(&tenant)?;
            if start < account.start {
                self.order.push(Reverse((account.start, tenant)));
                continue;
            }
            self.clock = start;
            if let Some(job) = account.jobs.pop_front() {
                self.order.push(Reverse((start, tenant)));
                return Some((tenant, job));
            }
            self.accounts.remove(&tenant);
        }
        None
    }

    /// For the job that was popped last.
    pub(super) fn charge(&mut self, tenant: Tenant, cost: u64) {
        self.accounts.entry(tenant).and_modify(|account| account.start += cost.max(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(queue: &mut FairQueue<char>, jobs: &str) {
        jobs.chars().for_each(|job| queue.push(Tenant::of("a", &job.to_string()), job));
    }

    /// A capital letter costs ten times as much.
    fn serve(queue: &mut FairQueue<char>, count: usize) -> String {
        let mut next = || {
            let (tenant, job) = queue.pop()?;
            queue.charge(tenant, if job.is_uppercase() { 10 } else { 1 });
            Some(job)
        };
        (0..count).map_while(|_| next()).collect()
    }

    #[test]
    fn a_newcomer_does_not_wait_behind_a_backlog() {
        let queue = &mut FairQueue::new();
        push(queue, &"a".repeat(1000));
        serve(queue, 100);
        push(queue, "b");
        assert_eq!(serve(queue, 2), "ba");
        assert_eq!(serve(queue, 1000).len(), 899);
        assert!(queue.is_idle() && queue.accounts.is_empty());
    }

    #[test]
    fn costly_jobs_get_fewer_turns_even_if_they_come_one_at_a_time() {
        let queue = &mut FairQueue::new();
        push(queue, &"b".repeat(1000));
        push(queue, "A");
        let mut turns = 0;
        for _ in 0..110 {
            if serve(queue, 1) == "A" {
                turns += 1;
                push(queue, "A");
            }
        }
        assert_eq!(turns, 10);
    }
}
