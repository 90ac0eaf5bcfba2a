//! A cloud inside the test. Its `command` provider only passes each call on, and runs the answer as a line of shell.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    ops::Deref,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command},
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use muster_testkit::{Cluster, Finished, Launch, Value, json, process, text, wait_for, wait_for_some};

use crate::MUSTER;

/// In the environment of every process on a machine.
const MACHINE: &str = "CLOUD_MACHINE";
const PROVIDER: &str = r#"#!/bin/sh
call=${0%/*}/calls/$$
rm -f "$call.answer" && mkfifo "$call.answer" && exec 3<>"$call.answer"
cat >"$call.draft" && mv "$call.draft" "$call.$1"
read -r answer <&3
eval "$answer"
"#;
pub const FAILURE: &str = "echo 'connection reset' >&2; exit 1";

#[derive(Clone, Debug)]
pub struct Call {
    pub verb: String,
    pub input: Value,
    pub at: Instant,
    answer: PathBuf,
}

impl Call {
    pub fn id(&self) -> String {
        text(&self.input["id"])
    }

    pub fn env(&self) -> BTreeMap<String, String> {
        serde_json::from_value(self.input["env"].clone()).unwrap()
    }
}

/// What becomes of a call.
#[derive(Clone)]
pub enum Act {
    Obey,
    /// The machine is made, and nothing starts on it.
    Dud,
    /// Nothing is done, and the program runs this.
    Say(String),
    /// It is done, and the program runs this in the place of its answer.
    Belie(Box<Act>, String),
    /// Nothing happens until [`Cloud::mend`].
    Hold,
}

impl Act {
    pub fn refuse(kind: &str, message: &str) -> Self {
        Self::Say(format!("echo '{}'; exit 1", json!({"error": kind, "message": message})))
    }

    pub fn list(machines: &[String], state: &str) -> Self {
        let machines: Vec<_> = machines.iter().map(|id| json!({"id": id, "state": state})).collect();
        Self::Say(format!("echo '{}'", json!({"machines": machines})))
    }

    pub fn but_say(self, line: &str) -> Self {
        Self::Belie(Box::new(self), line.to_owned())
    }
}

struct Machine {
    pool: String,
    agent: Option<Child>,
}

struct World {
    cluster: Arc<Cluster>,
    rule: Box<dyn FnMut(&Call) -> Act + Send>,
    machines: BTreeMap<String, Machine>,
    calls: Vec<Call>,
    held: Vec<Call>,
}

/// With the cluster that it serves.
pub struct Cloud {
    cluster: Arc<Cluster>,
    world: Arc<Mutex<World>>,
    desk: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Cloud {
    pub fn start() -> Self {
        Self::with_server(Launch::default())
    }

    pub fn with_server(server: Launch) -> Self {
        let cluster = Arc::new(Cluster::new(MUSTER));
        // Linux shares the CPUs out by session. In that of its 50 agents, the server would get next to nothing.
        cluster.start_server(server.wrapper(&["setsid"]));
        let calls = cluster.work().join("cloud/calls");
        fs::create_dir_all(&calls).unwrap();
        cluster.executable("cloud/provider", PROVIDER);

        let (rule, machines) = (Box::new(|_: &Call| Act::Obey), BTreeMap::new());
        let world = World { cluster: cluster.clone(), rule, machines, calls: Vec::new(), held: Vec::new() };
        let (world, (open, closed)) = (Arc::new(Mutex::new(world)), mpsc::channel());
        let shared = world.clone();
        let desk = thread::spawn(move || {
            while closed.recv_timeout(Duration::from_millis(10)) == Err(mpsc::RecvTimeoutError::Timeout) {
                fs::read_dir(&calls).unwrap().for_each(|entry| shared.lock().unwrap().receive(entry.unwrap().path()));
            }
        });
        Self { cluster, world, desk: Some((open, desk)) }
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// These keys, on top of those of a pool `cloud` whose machines have one CPU.
    pub fn try_apply(&self, keys: Value) -> Finished {
        let mut pool =
            json!({"name": "cloud", "provider": {"type": "command", "program": "./provider", "poll": "200ms"}});
        if keys.get("shapes").is_none() {
            pool["node"] = json!({"cpus": 1});
        }
        for (key, value) in keys.as_object().unwrap() {
            if key == "timeout" { pool["provider"][key] = value.clone() } else { pool[key] = value.clone() }
        }
        self.muster(&["pool", "apply", "-f", &self.write("cloud/pool.json", pool.to_string())])
    }

    #[track_caller]
    pub fn apply(&self, keys: Value) {
        self.try_apply(keys).success();
    }

    pub fn follow(&self, rule: impl FnMut(&Call) -> Act + Send + 'static) {
        self.world().rule = Box::new(rule);
    }

    /// Other calls are obeyed.
    pub fn on(&self, verb: &'static str, mut rule: impl FnMut(&Call) -> Act + Send + 'static) {
        self.follow(move |call| if call.verb == verb { rule(call) } else { Act::Obey });
    }

    /// Obeys from now on, and also the calls that it holds.
    pub fn mend(&self) {
        let mut world = self.world();
        world.rule = Box::new(|_| Act::Obey);
        std::mem::take(&mut world.held).iter().for_each(|call| world.answer(call, Act::Obey));
    }

    pub fn calls(&self, verb: &str) -> Vec<Call> {
        self.world().calls.iter().filter(|call| call.verb == verb).cloned().collect()
    }

    #[track_caller]
    pub fn wait_for_calls(&self, verb: &str, count: usize) -> Vec<Call> {
        wait_for_some(&format!("{count} calls of {verb}"), || {
            Some(self.calls(verb)).filter(|calls| calls.len() >= count)
        })
    }

    /// The machines that such calls have named, each once, in order.
    pub fn asked(&self, verb: &str) -> Vec<String> {
        let ids: Vec<_> = self.calls(verb).iter().map(Call::id).collect();
        ids.iter().enumerate().filter(|(at, id)| !ids[..*at].contains(id)).map(|(_, id)| id.clone()).collect()
    }

    /// By name.
    pub fn machines(&self) -> Vec<String> {
        self.world().machines.keys().cloned().collect()
    }

    /// A machine that nobody has asked for.
    pub fn add(&self, id: &str) {
        self.world().machines.insert(id.to_owned(), Machine { pool: "cloud".to_owned(), agent: None });
    }

    /// It is still listed as running.
    pub fn crash(&self, id: &str) {
        self.world().power_off(id);
    }

    pub fn take_away(&self, id: &str) {
        self.world().delete(id);
    }

    pub fn agent_pid(&self, id: &str) -> u32 {
        self.world().machines[id].agent.as_ref().unwrap().id()
    }

    /// A program that runs on the machine, and ends with it.
    pub fn program_on(&self, id: &str, program: &str) -> Command {
        let mut command = self.program(program);
        command.env(MACHINE, id);
        command
    }

    /// Those whose first argument is this word.
    pub fn processes_on(&self, id: &str, word: &str) -> Vec<u32> {
        let is_one = |pid: &u32| process::arguments(*pid).get(1).is_some_and(|first| first == word);
        self.processes_with(MACHINE, id).into_iter().filter(is_one).collect()
    }

    #[track_caller]
    pub fn wait_until_empty(&self) {
        wait_for("the cloud and the server to have no machine", || {
            self.machines().is_empty() && self.json(&["node", "list"]) == json!([])
        });
    }
}

impl Deref for Cloud {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        let (open, desk) = self.desk.take().unwrap();
        drop(open);
        assert!(desk.join().is_ok() || thread::panicking());
        if thread::panicking() {
            let calls = self.world().calls.clone();
            calls.iter().filter(|call| call.verb != "list").for_each(|call| eprintln!("{} {}", call.verb, call.id()));
        }
    }
}

impl World {
    fn receive(&mut self, path: PathBuf) {
        let verb = path.extension().unwrap().to_string_lossy().into_owned();
        if !["launch", "list", "terminate"].contains(&verb.as_str()) {
            return;
        }
        let input = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        fs::remove_file(&path).unwrap();
        let call = Call { verb, input, at: Instant::now(), answer: path.with_extension("answer") };
        let act = (self.rule)(&call);
        self.answer(&call, act);
        self.calls.push(call);
    }

    fn answer(&mut self, call: &Call, act: Act) {
        let Some(line) = self.perform(call, act) else { return self.held.push(call.clone()) };
        // Opened for reading too, it does not wait for a program that was killed.
        let mut pipe = File::options().read(true).write(true).open(&call.answer).unwrap();
        fs::remove_file(&call.answer).unwrap();
        pipe.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn perform(&mut self, call: &Call, act: Act) -> Option<String> {
        let pool = text(&call.input["pool"]);
        match (act, call.verb.as_str()) {
            (Act::Hold, _) => return None,
            (Act::Say(line), _) => return Some(line),
            (Act::Belie(act, line), _) => return self.perform(call, *act).and(Some(line)),
            (_, "list") => {
                let ids = self.machines.iter().filter(|(_, machine)| machine.pool == pool).map(|(id, _)| id.clone());
                return self.perform(call, Act::list(&ids.collect::<Vec<_>>(), "running"));
            }
            (_, "terminate") => self.delete(&call.id()),
            (act, _) => {
                let machine = self.machines.entry(call.id()).or_insert(Machine { pool, agent: None });
                if matches!(act, Act::Obey) && machine.agent.is_none() {
                    let log = File::create(self.cluster.root().join(format!("logs/{}.log", call.id()))).unwrap();
                    let mut agent = self.cluster.program(MUSTER);
                    agent.arg("agent").envs(call.env()).env(MACHINE, call.id()).stderr(log).process_group(0);
                    machine.agent = Some(agent.spawn().unwrap());
                }
            }
        }
        Some("echo '{}'".to_owned())
    }

    fn power_off(&mut self, id: &str) {
        if let Some(agent) = self.machines.get_mut(id).and_then(|machine| machine.agent.as_mut()) {
            agent.kill().unwrap();
            agent.wait().unwrap();
        }
        self.cluster.kill_all_with(MACHINE, id);
    }

    fn delete(&mut self, id: &str) {
        if self.machines.contains_key(id) {
            self.power_off(id);
            self.machines.remove(id);
        }
    }
}
