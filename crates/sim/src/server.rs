//! The shell around the server's core: an inbox, a ticker, and commits that take time.

use std::collections::VecDeque;

use muster_core::{Config, Core, Effect, Input, Marks, Now};
use muster_model::{Size, Span, Uptime, WallTime, records::Batch};
use muster_protocol::link::ToServer;

use crate::{Sim, cloud::TAG, network::Down, note, trace};

#[derive(Default)]
pub struct Server {
    pub core: Option<Core>,
    /// Counts the starts, so that a dead process's timers do nothing.
    pub life: u64,
    pub frozen: bool,
    pub disk_hung_until: Uptime,
    pub wall_skew_ms: i64,
    pub marks_of_the_dead: Marks,
    born: Uptime,
    inbox: VecDeque<Input>,
    committing: Option<Batch>,
}

impl Sim {
    pub(crate) fn start_server(&mut self) {
        note!(self, "server starts");
        self.server.born = self.now;
        let config =
            Config { lost_after: self.timers.lost_after, output_limit: Size::mib(100), tag: TAG, is_local: false };
        self.server.core = Some(Core::restore(config, self.disk.snapshot(), self.server_clock()));
        self.tick_server(self.server.life);
        self.repeat_unanswered_submits();
    }

    pub(crate) fn kill_server(&mut self, silently: bool) {
        let Some(core) = self.server.core.take() else { return };
        self.server.marks_of_the_dead.absorb(core.marks());
        self.server.life += 1;
        self.server.frozen = false;
        self.server.inbox.clear();
        // The crash comes on either side of the write.
        if let Some(batch) = self.server.committing.take().filter(|_| self.rng.bool()) {
            self.store(batch);
        }
        self.drop_server_ends(silently);
    }

    pub(crate) fn thaw_server(&mut self) {
        self.server.frozen = false;
        // The worst order: the timer fires before anything that arrived meanwhile is read.
        self.server.inbox.push_front(Input::Tick);
        self.pump_server();
    }

    pub(crate) fn tell_server(&mut self, input: Input) {
        if self.server.core.is_some() {
            self.server.inbox.push_back(input);
            // Sometimes it waits for the next input, so that the two come in one burst.
            if !self.one_in(4) {
                return self.pump_server();
            }
            self.after(Span::millis(1), Self::pump_server);
        }
    }

    fn tick_server(&mut self, life: u64) {
        if self.server.life == life {
            if !self.server.frozen {
                self.tell_server(Input::Tick);
            }
            self.after(self.timers.tick, move |sim| sim.tick_server(life));
        }
    }

    fn pump_server(&mut self) {
        let now = self.server_clock();
        while let Some(input) = self.server.inbox.pop_front_if(|_| !self.server.frozen) {
            match &input {
                Input::Tick | Input::Committed | Input::Message(_, ToServer::Heartbeat) => {}
                Input::LinkOpened { link, .. } => self.accept(*link),
                Input::Message(link, message) => {
                    if let Some(text) = self.trace.as_ref().and_then(|_| trace::to_server(message)) {
                        note!(self, "m{} -> server, link {}: {text}", self.machine_on(*link), link.0);
                    }
                    let decided = self
                        .server
                        .committing
                        .as_ref()
                        .and_then(|batch| batch.counters)
                        .map(|counters| counters.assignment);
                    self.truth.overhear(message, decided.unwrap_or(self.disk.last_assignment()));
                }
                Input::LinkClosed(link, _) => note!(self, "server sees link {} close", link.0),
                Input::Called(_, Err(error)) => note!(self, "a call to the cloud fails: {error}"),
                Input::Request { .. } | Input::Called(..) | Input::BootFailed { .. } => {}
            }
            self.server.core.iter_mut().for_each(|core| core.handle(now, input.clone()));
        }
        let Some(core) = self.server.core.as_mut().filter(|_| !self.server.frozen) else { return };
        if let Some(batch) = core.poll_commit(now) {
            assert!(self.server.committing.replace(batch).is_none(), "two commits at once");
            let (life, write) = (self.server.life, Span::millis(self.rng.u64(1..=12)));
            self.after((self.server.disk_hung_until - self.now) + write, move |sim| sim.finish_commit(life));
        }
        while let Some(effect) = self.server.core.as_mut().and_then(Core::poll_effect) {
            self.perform_for_server(effect);
        }
    }

    fn finish_commit(&mut self, life: u64) {
        if let Some(batch) = self.server.committing.take_if(|_| self.server.life == life) {
            self.store(batch);
            self.tell_server(Input::Committed);
        }
    }

    fn store(&mut self, batch: Batch) {
        for event in &batch.events {
            note!(self, "server stores event: {}", event.message);
        }
        self.note_early_stops(&batch);
        let touched = self.check_batch(&batch);
        self.disk.apply(batch);
        self.check_stored(&touched);
    }

    fn perform_for_server(&mut self, effect: Effect) {
        match effect {
            Effect::Send(link, message) => {
                if let Some(text) = self.trace.as_ref().and_then(|_| trace::to_agent(&message)) {
                    note!(self, "server -> m{}, link {}: {text}", self.machine_on(link), link.0);
                }
                self.check_promise(link, &message);
                self.send_down_link(link, Down::Message(message));
            }
            Effect::Close(link) => self.send_down_link(link, Down::Closed),
            Effect::Reply(request, reply) => self.on_reply(request, reply),
            Effect::Call(id, call) => self.call_cloud(id, call),
            Effect::Log(line) => note!(self, "server logs: {line}"),
        }
    }

    fn server_clock(&self) -> Now {
        let uptime = Uptime((self.now - self.server.born).0);
        Now { uptime, wall: WallTime(1_800_000_000_000 + self.now.0 as i64 + self.server.wall_skew_ms) }
    }
}
