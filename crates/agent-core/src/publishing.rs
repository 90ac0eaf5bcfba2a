//! Attempts that have succeeded, and whose outputs are on their way to a store. Each keeps its slot until then, so a
//! store that is down cannot fill the node's disk.
//!
//! **Invariant:** a write is allowed only by a grant that was asked for after the shell last said that it is ready, and
//! so after it saw what the write would replace.

use std::collections::{BTreeMap, VecDeque};

use muster_model::{
    AssignmentId, Span, Uptime,
    exit::{End, Exit},
};
use muster_protocol::link::{Ask, Claim, Grant, Held, Phase, ToServer};

use crate::{AgentCore, Effect};

const CLAIM_EVERY: Span = Span::seconds(1);

/// What the shell says of a parcel.
#[derive(Clone, Debug)]
pub enum Progress {
    /// The store is out of reach, and the shell keeps trying.
    Hindered(String),
    /// All that can be done invisibly is done. The shell waits for [`Effect::Publish`].
    Ready,
    /// The error takes the place of the attempt's success.
    Ended(Result<(), End>),
}

#[derive(Default)]
pub struct Publications(BTreeMap<AssignmentId, Publication>);

struct Publication {
    exit: Exit,
    round: u32,
    is_ready: bool,
    hindrance: Option<String>,
    claim_at: Uptime,
}

impl Publications {
    pub fn wake_at(&self) -> Option<Uptime> {
        self.0.values().map(|publication| publication.claim_at).min()
    }

    /// Their tasks no longer run, whatever else the agent does with them.
    pub fn mark_ended(&self, mut held: Vec<Held>) -> Vec<Held> {
        let ended = held.iter_mut().filter(|held| self.0.contains_key(&held.id));
        ended.for_each(|held| held.phase = Phase::Ended { success: true });
        held
    }

    pub fn granted(&mut self, now: Uptime, Grant { id, ask, lease }: Grant, effects: &mut VecDeque<Effect>) {
        let until = Uptime(ask.at_ms) + lease;
        if let Some(publication) = self.0.get_mut(&id).filter(|it| it.is_ready && it.round == ask.round && now < until)
        {
            publication.is_ready = false;
            effects.push_back(Effect::Publish(id, until));
        }
    }
}

impl AgentCore {
    pub(crate) fn on_keepers_result(&mut self, id: AssignmentId, mut exit: Exit) {
        let Some(parcel) = exit.parcel.take() else { return self.on_exit(id, exit) };
        if self.work.is_live(id) && !self.publications.0.contains_key(&id) {
            let publication = Publication { exit, round: 0, is_ready: false, hindrance: None, claim_at: self.now };
            self.publications.0.insert(id, publication);
            self.effects.push_back(Effect::Stage(id, *parcel));
        }
    }

    pub(crate) fn on_progress(&mut self, id: AssignmentId, progress: Progress) {
        let Some(publication) = self.publications.0.get_mut(&id) else { return };
        match progress {
            Progress::Hindered(cause) => publication.hindrance = Some(cause),
            Progress::Ready => {
                (publication.is_ready, publication.hindrance, publication.claim_at) = (true, None, self.now);
                publication.round += 1;
            }
            Progress::Ended(result) => self.end_publication(id, |success| result.err().unwrap_or(success)),
        }
    }

    pub(crate) fn on_denied(&mut self, id: AssignmentId) {
        self.end_publication(id, |success| success.status().map_or(success, End::Stopped));
    }

    /// For a node that will never be granted anything again.
    pub(crate) fn give_up_publications(&mut self) {
        self.publications.0.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.on_denied(id));
    }

    fn end_publication(&mut self, id: AssignmentId, end: impl FnOnce(End) -> End) {
        if let Some(Publication { exit, .. }) = self.publications.0.remove(&id) {
            self.effects.push_back(Effect::Unstage(id));
            self.on_exit(id, Exit { end: end(exit.end), ..exit });
        }
    }

    pub(crate) fn claim_what_is_due(&mut self) {
        let link = self.dialer.link().filter(|_| self.output_limit.is_some());
        for (&id, publication) in self.publications.0.iter_mut().filter(|(_, it)| it.claim_at <= self.now) {
            publication.claim_at = self.now + CLAIM_EVERY;
            let ask = publication.is_ready.then_some(Ask { round: publication.round, at_ms: self.now.0 });
            let claim = ToServer::Claim(Claim { id, ask, hindrance: publication.hindrance.clone() });
            self.effects.extend(link.map(|link| Effect::Send(link, claim)));
        }
    }
}
