//! A provider whose every call is a process. Credentials come from the environment, which a test cannot change for
//! itself alone; and with the cluster's clean one, no call finds the developer's own.

use std::{collections::BTreeMap, env, fs, path::PathBuf, sync::Arc};

use futures_util::future::BoxFuture;
use muster_model::{
    RefusalKind,
    scaling::{CallError, ClusterTag, Machine, MachineState, ProviderSpec, Shape, Sighting},
};
use muster_providers::{Boot, Provider, Site};
use muster_testkit::Cluster;
use serde::{Deserialize, Serialize};

use super::rig::block_on;

const FILE: &str = "TEST_PROVIDER_CALL";
const STATES: [MachineState; 5] =
    [MachineState::Starting, MachineState::Running, MachineState::Stopped, MachineState::Gone, MachineState::Unknown];

pub struct Apart {
    pub cluster: Arc<Cluster>,
    pub env: Vec<(String, String)>,
    pub spec: ProviderSpec,
    pub site: Site,
}

#[derive(Serialize, Deserialize)]
enum Question {
    Check(Vec<Arc<Shape>>),
    Launch(Machine, BTreeMap<String, String>, String, PathBuf),
    List(Vec<Machine>),
    Terminate(Machine),
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Checked(Result<Vec<String>, String>),
    Seen(Vec<(String, usize, Option<String>)>),
    Refused(RefusalKind, String),
    Unknown(String),
}

impl Apart {
    fn ask(&self, question: Question) -> Reply {
        let file = tempfile::NamedTempFile::new_in(self.cluster.root()).unwrap();
        let Site { pool, tag, folder } = &self.site;
        fs::write(&file, serde_json::to_vec(&(&self.spec, pool, tag.0, folder, question)).unwrap()).unwrap();
        let mut child = self.cluster.program(env::current_exe().unwrap());
        child.args(["--ignored", "--exact", "clouds::apart::one_call"]).envs(self.env.clone()).env(FILE, file.path());
        self.cluster.spawn(&mut child).finish().success();
        serde_json::from_slice(&fs::read(&file).unwrap()).unwrap()
    }

    fn call(&self, question: Question) -> Result<Vec<Sighting>, CallError> {
        let sighting = |(name, state, detail): (_, usize, _)| Sighting { name, state: STATES[state], detail };
        match self.ask(question) {
            Reply::Seen(seen) => Ok(seen.into_iter().map(sighting).collect()),
            Reply::Refused(kind, cause) => Err(CallError::Refused(kind, cause)),
            Reply::Unknown(cause) => Err(CallError::Unknown(cause)),
            Reply::Checked(_) => unreachable!("no check was asked for"),
        }
    }
}

impl Provider for Apart {
    fn check<'a>(&'a self, shapes: &'a [Arc<Shape>]) -> BoxFuture<'a, Result<Vec<String>, String>> {
        let Reply::Checked(verdict) = self.ask(Question::Check(shapes.to_vec())) else { unreachable!("it is a check") };
        Box::pin(async { verdict })
    }

    fn launch<'a>(&'a self, machine: &'a Machine, boot: &'a Boot) -> BoxFuture<'a, Result<(), CallError>> {
        let Boot { env, user_data, binary } = boot.clone();
        Box::pin(async { self.call(Question::Launch(machine.clone(), env, user_data, binary)).map(drop) })
    }

    fn list<'a>(&'a self, known: &'a [Machine]) -> BoxFuture<'a, Result<Vec<Sighting>, CallError>> {
        Box::pin(async { self.call(Question::List(known.to_vec())) })
    }

    fn terminate<'a>(&'a self, machine: &'a Machine) -> BoxFuture<'a, Result<(), CallError>> {
        Box::pin(async { self.call(Question::Terminate(machine.clone())).map(drop) })
    }
}

#[test]
#[ignore = "the other tests run it, as the process of one call"]
fn one_call() {
    let Some(file) = env::var_os(FILE) else { return };
    let (spec, pool, tag, folder, question) = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let provider = muster_providers::open(&spec, Site { pool, tag: ClusterTag(tag), folder });
    let line = |seen: Sighting| (seen.name, STATES.iter().position(|it| *it == seen.state).unwrap(), seen.detail);
    let reply_of = |result: Result<Vec<Sighting>, CallError>| match result {
        Ok(seen) => Reply::Seen(seen.into_iter().map(line).collect()),
        Err(CallError::Refused(kind, cause)) => Reply::Refused(kind, cause),
        Err(CallError::Unknown(cause)) => Reply::Unknown(cause),
    };
    let reply = block_on(async {
        match question {
            Question::Check(shapes) => Reply::Checked(provider.check(&shapes).await),
            Question::Launch(machine, env, user_data, binary) => {
                reply_of(provider.launch(&machine, &Boot { env, user_data, binary }).await.map(|()| Vec::new()))
            }
            Question::List(known) => reply_of(provider.list(&known).await),
            Question::Terminate(machine) => reply_of(provider.terminate(&machine).await.map(|()| Vec::new())),
        }
    });
    fs::write(file, serde_json::to_vec(&reply).unwrap()).unwrap();
}
