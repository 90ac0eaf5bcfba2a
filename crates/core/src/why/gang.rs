//! What a gang waits for, and which member failed first.

use muster_model::{counted, gangs::Fate};
use muster_protocol::api::Why;

use super::{EXAMPLES, roughly};
use crate::{Core, jobs::Job};

impl Core {
    /// `None` while its members run.
    pub(super) fn gang_reason(&self, job: &Job) -> Option<String> {
        let Some(start) = job.gang_start() else { return Some(self.why_unseated(job)) };
        if !job.is_collapsing() {
            let hindrance = self.why_delayed(job).or_else(|| Some(self.why_unstored(job)?.1));
            return hindrance.or_else(|| self.why_unheard(job));
        }
        let failure = |rank: u32| match &start.members.get(rank as usize)?.fate {
            Fate::Failed(reason) => Some((rank, reason.as_str())),
            _ => Some((rank, "its result is on its way")),
        };
        let excuse = start.excuse.as_ref().map(|excuse| (excuse.rank, excuse.reason.as_str()));
        let (rank, reason) = excuse.or_else(|| failure(start.first_to_fail?))?;
        let rest =
            self.why_unheard(job).unwrap_or_else(|| format!("waiting for {} to stop", counted(job.out(), "member")));
        Some(format!("{} failed first: {reason}; {rest}", self.title_of(start, rank)))
    }

    pub(super) fn explain_gang(&self, job: &Job, why: &mut Why) {
        let id = job.header.id;
        if let Some(gang) = &job.progress.gang {
            why.evidence.extend(gang.last_setback.iter().map(|setback| format!("its last start ended as {setback}")));
            let (charged, retries) = (counted(gang.charged, "start"), job.header.spec.retries);
            why.evidence
                .extend(gang.last_setback.iter().map(|_| format!("charged so far: {charged}; retries: {retries}")));
        }
        let kept: Vec<_> = self.gangs.reservations.iter().filter(|(_, it)| it.gang == id).collect();
        if let Some((_, reservation)) = kept.first() {
            let names: Vec<_> = kept.iter().take(EXAMPLES).map(|(node, _)| self.name_of(**node)).collect();
            let more = if kept.len() > names.len() { " and more" } else { "" };
            why.evidence.push(format!(
                "{} kept for it: {}{more}",
                counted(kept.len() as u32, "node"),
                names.join(", ")
            ));
            why.next.push(format!(
                "their tasks should end in {}; until then they take only tasks whose `timeout` runs out sooner",
                roughly(reservation.expected - self.liveness.now())
            ));
        }
    }

    /// For a job that a gang keeps from nodes.
    pub(super) fn why_kept_out(&self, job: &Job) -> Option<String> {
        let mut idle =
            self.candidates(job).filter(|node| node.load.has_room(&node.record.offer, &job.header.spec.needs));
        let gang = idle.find_map(|node| self.gangs.reservations.get(&node.record.id))?.gang;
        Some(format!(
            "the free slots are kept for the gang of job {gang}; a short `timeout` would let it use them meanwhile"
        ))
    }

    fn why_unseated(&self, job: &Job) -> String {
        let (needs, size, now) = (&job.header.spec.needs, job.size(), self.liveness.now());
        let Some(gang) = self.gangs.open.get(&job.header.id) else { return String::new() };
        let (wanted, most) = (counted(size as u32, "node"), self.most_seats_for(needs));
        if !gang.next_start.is_due(now) {
            let setback = job.progress.gang.as_ref().and_then(|gang| gang.last_setback.as_deref()).unwrap_or_default();
            format!("it starts again in {}, as {setback}", roughly(gang.next_start.left(now)))
        } else if gang.able >= size {
            let cause = gang.yields_to.map_or_else(String::new, |other| format!("; job {other} goes first on others"));
            format!("it needs {wanted} at once, and {} of them can be had now{cause}", gang.free)
        } else if most >= size {
            let rest = self.why_no_machine(job).unwrap_or_else(|| "the others take no work now".to_owned());
            format!("it needs {wanted} at once, and has {}; {rest}", gang.able)
        } else if let Some(pool) = self.elastic_pool_for(needs) {
            format!("it needs {wanted} at once, and there can be only {most} within the `max` of pool {pool:?}")
        } else if most == 0 {
            self.why_unplaced(job)
        } else {
            format!("it needs {wanted} with {} each, and there can be only {most}", needs.resources)
        }
    }
}
