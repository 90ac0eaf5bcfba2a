//! Placement: which job a node takes next.
//!
//! Jobs go in order of priority, then of their owners' shares, then of age. A later job may fill what an earlier one
//! cannot use, but once the earlier one insists, only so far that it would still fit.

mod fit;
mod load;
mod queue;
mod shares;
mod sizing;

pub use fit::{Mismatch, admits, how_many_fit};
pub use load::Load;
use muster_model::{Needs, Span, records::Offer};
pub use queue::{Queue, Rank, Turn};
pub use shares::{Owner, Shares};
pub use sizing::{Bin, slots_worth_having};

/// A node's queue should last this long, which covers a commit and the way to the server and back.
pub const LEAD: Span = Span::millis(80);
const DEEPEST_QUEUE: u64 = 192;
/// Next to tasks this long, a slot's wait for the server does not matter, and a queue would only get in the way.
const TOO_LONG_TO_QUEUE: Span = Span::seconds(5);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Choice {
    /// The job whose task can start at once.
    pub start: Option<Rank>,
    /// The job for which room is being kept.
    pub reserve: Option<Rank>,
}

/// What is known of how fast a job's tasks will leave a node's queue.
#[derive(Clone, Copy)]
pub enum Pace {
    /// Each takes this many microseconds.
    Own(u64),
    /// The node gets through jobs like it so fast that it should queue this many.
    OfOthers(u64),
}

/// `suits(job)` says whether the job has a task for this very node.
/// `insists(blocked, other)` says whether a job that does not fit now may keep this node from a later one that does.
pub fn choose(
    queue: &Queue,
    offer: &Offer,
    load: &Load,
    suits: impl Fn(Rank) -> bool,
    insists: impl Fn(Rank, Rank) -> bool,
) -> Choice {
    let mut choice = Choice::default();
    let mut blocked = None;
    for (rank, needs) in queue.heads(offer, suits) {
        if !load.has_room(offer, needs) {
            blocked.get_or_insert((rank, needs));
        } else if let Some((first, needed)) = blocked
            && !load.leaves_room(offer, needs, (first, needed))
            && insists(first, rank)
        {
            choice.reserve = Some(first);
        } else {
            choice.start = Some(rank);
            break;
        }
    }
    choice
}

/// The job of which a full node should queue one more task. A job that may not be queued ahead has no `pace`.
pub fn choose_ahead(queue: &Queue, offer: &Offer, load: &Load, pace: impl Fn(Rank) -> Option<Pace>) -> Option<Rank> {
    let (rank, &Needs { resources, .. }) = *queue.heads(offer, |_| true).first()?;
    let pace_us = match pace(rank)? {
        Pace::Own(pace_us) => Some(pace_us).filter(|pace_us| *pace_us < TOO_LONG_TO_QUEUE.0 * 1000)?,
        Pace::OfOthers(depth) => {
            return (load.total() + resources).fits_in(offer.capacity + resources.times(depth)).then_some(rank);
        }
    };
    let depth = (LEAD.0 * 1000 / pace_us.max(1)).clamp(1, DEEPEST_QUEUE);
    // Only slots that the job has itself will turn over at its pace.
    let mut others = load.total();
    others -= load.of(rank);
    let slots = how_many_fit(resources, offer.capacity, others);
    (load.of(rank) + resources).fits_in(resources.times(slots * (1 + depth))).then_some(rank)
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;

    use muster_model::{Cpus, Gpu, Gpus, JobId, Resources, Size};

    use super::*;

    fn cpus(count: u64) -> Resources {
        Resources::new(Cpus::whole(count), Size(0))
    }

    fn node(count: u64) -> Offer {
        Offer { capacity: cpus(count), ..Offer::default() }
    }

    fn add(queue: &mut Queue, job: u64, priority: i32, count: u64) -> Rank {
        let rank = Rank::new(priority, JobId(job), Owner::default());
        queue.insert(rank, &Needs { resources: cpus(count), ..Needs::default() });
        rank
    }

    #[test]
    fn priority_goes_before_age() {
        let mut queue = Queue::default();
        add(&mut queue, 1, 0, 1);
        let urgent = add(&mut queue, 2, 5, 2);
        add(&mut queue, 3, 5, 1);
        assert_eq!(choose(&queue, &node(4), &Load::default(), |_| true, |_, _| true).start, Some(urgent));
    }

    #[test]
    fn a_job_that_can_never_fit_blocks_nothing() {
        let mut queue = Queue::default();
        add(&mut queue, 1, 9, 8);
        let small = add(&mut queue, 2, 0, 1);
        assert_eq!(
            choose(&queue, &node(4), &Load::default(), |_| true, |_, _| true),
            Choice { start: Some(small), reserve: None }
        );
    }

    #[test]
    fn small_tasks_pass_a_large_one_until_it_insists() {
        let (mut queue, mut load) = (Queue::default(), Load::default());
        let large = add(&mut queue, 1, 0, 4);
        let small = add(&mut queue, 2, 0, 1);
        load.add(small, cpus(1), &[]);
        assert_eq!(choose(&queue, &node(4), &load, |_| true, |_, _| false).start, Some(small));
        assert_eq!(
            choose(&queue, &node(4), &load, |_| true, |_, _| true),
            Choice { start: None, reserve: Some(large) }
        );
    }

    #[test]
    fn what_a_large_job_cannot_use_is_always_filled() {
        let (mut queue, mut load) = (Queue::default(), Load::default());
        let large = add(&mut queue, 1, 0, 3);
        let small = add(&mut queue, 2, 0, 1);
        load.add(large, cpus(3), &[]);
        assert_eq!(choose(&queue, &node(4), &load, |_| true, |_, _| true).start, Some(small));
    }

    #[test]
    fn parts_of_gpus_are_packed_and_a_withdrawn_one_is_passed_over() {
        let gpu = |id: &str, fault: Option<&str>| Gpu { id: id.into(), fault: fault.map(Into::into), ..Gpu::default() };
        let gpus = vec![gpu("a", Some("Xid 79")), gpu("b", None), gpu("c", None)];
        let offer = Offer { capacity: Resources { gpus: Gpus::whole(3), ..cpus(8) }, gpus, ..Offer::default() };
        let needs = |gpus| Needs { resources: Resources { gpus: Gpus(gpus), ..cpus(1) }, ..Needs::default() };
        let (job, mut load) = (Rank::new(0, JobId(1), Owner::default()), Load::default());
        assert_eq!(admits(&offer, &needs(3000)), Err(Mismatch::GpusWithdrawn));
        assert_eq!(
            [400, 1000, 2000].map(|gpus| Bin::new(Cow::Borrowed(&offer), &load).room_for(&needs(gpus))),
            [4, 2, 1]
        );

        load.add(job, needs(400).resources, &["c".to_owned()]);
        assert_eq!([600, 700].map(|gpus| load.gpus_for(&offer, &needs(gpus))), [["c"], ["b"]]);
        assert!(!load.has_room(&offer, &needs(2000)));
    }

    #[test]
    fn the_shorter_the_tasks_the_deeper_the_queue() {
        let held = |pace_us: Option<u64>| {
            let (mut queue, mut load) = (Queue::default(), Load::default());
            let job = add(&mut queue, 1, 0, 1);
            load.add(job, cpus(2), &[]);
            while choose_ahead(&queue, &node(2), &load, |_| pace_us.map(Pace::Own)).is_some() {
                load.add(job, cpus(1), &[]);
            }
            load.total()
        };
        assert_eq!(
            [None, Some(60_000_000), Some(100_000), Some(10_000), Some(1)].map(held),
            [2, 2, 4, 18, 386].map(cpus)
        );
    }
}
