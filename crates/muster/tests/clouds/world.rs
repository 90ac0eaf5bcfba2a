//! What a story and a fake share: the calls that came, and what is to become of the next.

use std::{
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use muster_testkit::{Cluster, PATIENCE, wait_for_some};

use super::{metadata::Metadata, vms::Vms};

pub struct World {
    pub cluster: Arc<Cluster>,
    pub vms: Vms,
    pub metadata: Metadata,
    script: Mutex<Script>,
    changed: Condvar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Launch,
    List,
    Terminate,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub verb: Verb,
    /// The machine's; empty for a listing.
    pub name: String,
    /// These two are a launch's alone.
    pub machine_type: String,
    pub body: String,
    pub at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Obey,
    /// Nothing is done, and the answer is an internal error.
    Fail,
    /// It is done, and the connection is closed without an answer.
    LoseReply,
    /// A launch is refused in the platform's own way.
    NoCapacity,
    NoQuota,
    /// A listing shows no machine.
    Empty,
}

/// `None` holds the call until the rule changes, and then fails it.
type Rule = Box<dyn FnMut(&Call) -> Option<Act> + Send>;

struct Script {
    rule: Rule,
    rules_so_far: usize,
    calls: Vec<Call>,
}

impl Call {
    fn new(verb: Verb, name: &str) -> Self {
        Self { verb, name: name.to_owned(), machine_type: String::new(), body: String::new(), at: Instant::now() }
    }

    pub fn launch(name: &str, machine_type: &str, body: &str) -> Self {
        Self { machine_type: machine_type.to_owned(), body: body.to_owned(), ..Self::new(Verb::Launch, name) }
    }

    pub fn list() -> Self {
        Self::new(Verb::List, "")
    }

    pub fn terminate(name: &str) -> Self {
        Self::new(Verb::Terminate, name)
    }
}

impl World {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        let metadata = Metadata::start();
        let script = Script { rule: Box::new(|_| Some(Act::Obey)), rules_so_far: 0, calls: Vec::new() };
        let vms = Vms::new(cluster.clone(), metadata.url());
        Self { cluster, vms, metadata, script: Mutex::new(script), changed: Condvar::new() }
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It may block for long, so the fake holds no lock meanwhile.
    pub fn decide(&self, call: Call) -> Act {
        let mut script = self.script();
        let (act, rules) = ((script.rule)(&call), script.rules_so_far);
        script.calls.push(call);
        act.unwrap_or_else(|| {
            drop(self.changed.wait_timeout_while(script, PATIENCE, |script| script.rules_so_far == rules));
            Act::Fail
        })
    }

    pub fn follow(&self, rule: impl FnMut(&Call) -> Option<Act> + Send + 'static) {
        let mut script = self.script();
        (script.rule, script.rules_so_far) = (Box::new(rule), script.rules_so_far + 1);
        self.changed.notify_all();
    }

    /// Other calls are obeyed.
    pub fn on(&self, verb: Verb, mut rule: impl FnMut(&Call) -> Act + Send + 'static) {
        self.follow(move |call| Some(if call.verb == verb { rule(call) } else { Act::Obey }));
    }

    pub fn mend(&self) {
        self.follow(|_| Some(Act::Obey));
    }

    pub fn calls(&self, verb: Verb) -> Vec<Call> {
        self.script().calls.iter().filter(|call| call.verb == verb).cloned().collect()
    }

    #[track_caller]
    pub fn wait_for_calls(&self, verb: Verb, count: usize) -> Vec<Call> {
        wait_for_some(&format!("{count} calls of {verb:?}"), || Some(self.calls(verb)).filter(|it| it.len() >= count))
    }

    #[track_caller]
    pub fn wait_for_more(&self, verb: Verb, count: usize) {
        self.wait_for_calls(verb, self.calls(verb).len() + count);
    }

    /// The machines that such calls have named, each once, in order.
    pub fn asked(&self, verb: Verb) -> Vec<String> {
        let names: Vec<_> = self.calls(verb).into_iter().map(|call| call.name).collect();
        names.iter().enumerate().filter(|(at, name)| !names[..*at].contains(name)).map(|(_, it)| it.clone()).collect()
    }
}
