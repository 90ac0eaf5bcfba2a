//! Keeps one link to the server up: dials, heartbeats, and the agent's own deadline.

use std::collections::{BTreeSet, VecDeque};

use muster_model::{Span, Uptime};
use muster_protocol::link::{ToServer, Welcome};

use crate::{DialId, Effect, Severity};

const QUICKEST_REDIAL: Span = Span::millis(50);
const SLOWEST_REDIAL: Span = Span::seconds(2);
/// Until a server has named its timers: often enough for the most impatient one.
const FIRST_HEARTBEAT: Span = Span::millis(100);
const SHORTEST_DEADLINE: Span = Span::seconds(1);
const LONGEST_DEADLINE: Span = Span::seconds(10);
/// Older dials may still succeed on a slow network, so a new one does not replace them.
const MOST_DIALS: usize = 8;
/// Until a server has named its timers: the least time that a dial has before the next joins it.
const FIRST_PATIENCE: Span = Span::millis(100);
const REPEAT_COMPLAINT: Span = Span::seconds(30);

pub struct Dialer {
    link: Option<Link>,
    dials: BTreeSet<DialId>,
    last_dial: DialId,
    next_dial: Uptime,
    /// The same while a dial is unanswered. That may be for a crowd at the server, which more dials would only swell.
    next_extra_dial: Uptime,
    /// No agent has worked here in this boot, so a server's short `lost_after` can cost it nothing.
    is_newcomer: bool,
    /// Since when no welcomed link has been up.
    cut_off: Uptime,
    timers: Option<Welcome>,
    complaint: Option<(String, Uptime)>,
    jitter: fastrand::Rng,
}

struct Link {
    dial: DialId,
    welcomed: bool,
    heard: Uptime,
    next_heartbeat: Uptime,
}

impl Dialer {
    pub fn new(seed: u64, now: Uptime, is_newcomer: bool) -> Self {
        Self {
            link: None,
            dials: BTreeSet::new(),
            last_dial: DialId(0),
            next_dial: now,
            next_extra_dial: now,
            is_newcomer,
            cut_off: now,
            timers: None,
            complaint: None,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn has_work_to_lose(&mut self) {
        self.is_newcomer = false;
    }

    pub fn link(&self) -> Option<DialId> {
        self.link.as_ref().map(|link| link.dial)
    }

    /// The silence on a link that must be given up, which is how a half-open connection shows.
    pub fn overdue(&self, now: Uptime) -> Option<Span> {
        self.link.as_ref().map(|link| now - link.heard).filter(|silence| *silence >= self.deadline())
    }

    pub fn wake_at(&self) -> Uptime {
        self.link.as_ref().map_or(self.dial_at(), |link| link.next_heartbeat.min(link.heard + self.deadline()))
    }

    pub fn keep_up(&mut self, now: Uptime, effects: &mut VecDeque<Effect>) {
        let (heartbeat, dial_at) = (self.heartbeat(), self.dial_at());
        match &mut self.link {
            Some(link) if now >= link.next_heartbeat => {
                link.next_heartbeat = now + heartbeat;
                effects.push_back(Effect::Send(link.dial, ToServer::Heartbeat));
            }
            None if now >= dial_at => self.dial(now, effects),
            _ => {}
        }
    }

    /// Whether this dial has become the link.
    pub fn connected(&mut self, now: Uptime, dial: DialId, effects: &mut VecDeque<Effect>) -> bool {
        if !self.dials.remove(&dial) {
            return false;
        }
        effects.extend(std::mem::take(&mut self.dials).into_iter().map(Effect::HangUp));
        self.link = Some(Link { dial, welcomed: false, heard: now, next_heartbeat: now + self.heartbeat() });
        true
    }

    pub fn dial_failed(&mut self, now: Uptime, dial: DialId, cause: &str, effects: &mut VecDeque<Effect>) {
        if self.dials.remove(&dial) {
            self.complain(now, format!("cannot reach the server: {cause}"), effects);
        }
    }

    pub fn heard(&mut self, now: Uptime) {
        if let Some(link) = &mut self.link {
            link.heard = now;
        }
    }

    /// A result is a sign of life too. While the server is heard as well, a busy link needs no heartbeats.
    pub fn sent_result(&mut self) {
        let heartbeat = self.heartbeat();
        if let Some(link) = self.link.as_mut().filter(|link| link.welcomed) {
            link.next_heartbeat = link.next_heartbeat.max(link.heard + heartbeat);
        }
    }

    pub fn welcomed(&mut self, now: Uptime, timers: Welcome) {
        self.timers = Some(timers);
        self.complaint = None;
        if let Some(link) = &mut self.link {
            link.welcomed = true;
            link.next_heartbeat = link.next_heartbeat.min(now + timers.heartbeat);
        }
    }

    pub fn hang_up(&mut self, now: Uptime, cause: &str, effects: &mut VecDeque<Effect>) {
        let Some(link) = self.link.take() else { return };
        effects.push_back(Effect::HangUp(link.dial));
        let line = if link.welcomed {
            self.cut_off = now;
            format!("the link to the server broke, which stops no task: {cause}")
        } else {
            cause.to_owned()
        };
        self.complain(now, line, effects);
        self.next_dial = now + self.pause(now, QUICKEST_REDIAL);
    }

    fn dial_at(&self) -> Uptime {
        if self.dials.is_empty() { self.next_dial } else { self.next_extra_dial }
    }

    fn dial(&mut self, now: Uptime, effects: &mut VecDeque<Effect>) {
        if self.dials.len() == MOST_DIALS {
            // The two oldest stay, so that some dial always gets its full time, however quickly new ones come.
            if let Some(&crowded_out) = self.dials.iter().nth(2) {
                self.dials.remove(&crowded_out);
                effects.push_back(Effect::HangUp(crowded_out));
            }
        }
        self.last_dial.0 += 1;
        self.dials.insert(self.last_dial);
        effects.push_back(Effect::Dial(self.last_dial));
        let patience = if self.timers.is_some() || self.is_newcomer { SLOWEST_REDIAL } else { FIRST_PATIENCE };
        self.next_dial = now + self.pause(now, QUICKEST_REDIAL);
        self.next_extra_dial = now + self.pause(now, patience);
    }

    /// It grows from `first`, as a tenth of the time without a server. That is within a tenth of `lost_after` for as long
    /// as it matters, even for an agent that has not yet been told what `lost_after` is.
    fn pause(&mut self, now: Uptime, first: Span) -> Span {
        let slowest = self.timers.map_or(SLOWEST_REDIAL, |timers| timers.heartbeat);
        let longest = ((now - self.cut_off) / 10).max(first).min(slowest);
        Span(self.jitter.u64(longest.0 / 2..=longest.0).max(1))
    }

    fn complain(&mut self, now: Uptime, line: String, effects: &mut VecDeque<Effect>) {
        if self.complaint.as_ref().is_some_and(|(last, when)| *last == line && now - *when < REPEAT_COMPLAINT) {
            return;
        }
        effects.push_back(Effect::Log(Severity::Warning, format!("{line}; the agent dials again")));
        self.complaint = Some((line, now));
    }

    fn heartbeat(&self) -> Span {
        self.timers.map_or(FIRST_HEARTBEAT, |timers| timers.heartbeat)
    }

    /// A server's own deadline is a third of its `lost_after`. Until we know it, we take a third of our time without one.
    fn deadline(&self) -> Span {
        let guess = ((self.next_dial - self.cut_off) / 3).clamp(SHORTEST_DEADLINE, LONGEST_DEADLINE);
        self.timers.map_or(if self.is_newcomer { LONGEST_DEADLINE } else { guess }, |timers| timers.deadline)
    }
}

#[cfg(test)]
mod tests {
    use muster_model::Size;

    use super::*;

    /// In the first four seconds without a link.
    fn dials(mut dialer: Dialer, are_refused: bool) -> u64 {
        let (mut effects, before) = (VecDeque::new(), dialer.last_dial.0);
        while let now @ Uptime(..4000) = dialer.wake_at() {
            dialer.keep_up(now, &mut effects);
            if are_refused {
                dialer.dial_failed(now, dialer.last_dial, "refused", &mut effects);
            }
        }
        dialer.last_dial.0 - before
    }

    fn linked() -> Dialer {
        let (mut dialer, mut effects) = (Dialer::new(1, Uptime(0), false), VecDeque::new());
        dialer.keep_up(Uptime(0), &mut effects);
        dialer.connected(Uptime(0), dialer.last_dial, &mut effects);
        let timers = Welcome { heartbeat: Span::seconds(2), deadline: Span::seconds(10), output_limit: Size(0) };
        dialer.welcomed(Uptime(0), timers);
        dialer
    }

    fn cut_off() -> Dialer {
        let mut dialer = linked();
        dialer.hang_up(Uptime(0), "reset", &mut VecDeque::new());
        dialer
    }

    #[test]
    fn a_server_that_is_slow_to_answer_gets_one_dial_a_heartbeat() {
        for dialer in [cut_off(), Dialer::new(1, Uptime(0), true)] {
            assert!((2..=4).contains(&dials(dialer, false)));
        }
    }

    #[test]
    fn a_server_that_is_down_is_soon_found_again() {
        for dialer in [cut_off(), Dialer::new(1, Uptime(0), true)] {
            assert!(dials(dialer, true) > 30);
        }
    }

    #[test]
    fn results_stand_in_for_heartbeats_only_while_the_server_is_heard() {
        for (is_heard, heartbeats) in [(true, 0), (false, 4)] {
            let (mut dialer, mut effects) = (linked(), VecDeque::new());
            for now in (0..9000).step_by(100).map(Uptime) {
                dialer.heard(if is_heard { now } else { Uptime(0) });
                dialer.sent_result();
                dialer.keep_up(now, &mut effects);
            }
            assert_eq!(effects.len(), heartbeats);
        }
    }

    #[test]
    fn a_newcomer_waits_for_a_slow_welcome_but_an_agent_with_work_does_not() {
        let (mut dialer, mut effects) = (Dialer::new(1, Uptime(0), true), VecDeque::new());
        dialer.keep_up(Uptime(0), &mut effects);
        dialer.connected(Uptime(0), dialer.last_dial, &mut effects);
        assert_eq!(dialer.overdue(Uptime(5000)), None);

        dialer.has_work_to_lose();
        assert_eq!(dialer.overdue(Uptime(5000)), Some(Span::seconds(5)));
    }
}
