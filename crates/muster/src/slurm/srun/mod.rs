//! `srun` inside a batch script: one step, whose tasks start on the job's nodes.

mod layout;
mod output;
mod request;
mod step;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use anyhow::{Context, Result, ensure};
use muster_import::slurm::values;
use signal_hook::iterator::Signals;

use self::{
    layout::{Layout, Usual},
    output::Files,
    request::{Gpus, Request},
    step::Member,
};
use super::{
    allocation::{self, Allocation},
    channel,
    claims::{Claims, Share},
    file_names::Names,
    steward::Task,
    variable,
};

pub fn main(mut argv: Vec<OsString>) -> Result<u8> {
    ensure!(variable::<u64>("SLURM_STEP_ID").is_none(), "a task of srun cannot call srun; call it from the script");
    let mut words = argv.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let request = Request::read(&mut words).map_err(anyhow::Error::msg)?;
    argv.drain(..argv.len() - words.len());
    // Each task takes a connection. The tasks are not this process's children, so they keep their limit.
    _ = muster_keeper::open_files::raise();
    let (allocation, folder) = Allocation::find()?;
    let usual = Usual {
        tasks: variable("SLURM_NTASKS"),
        cpus_per_task: variable("SRUN_CPUS_PER_TASK").or(variable("SLURM_CPUS_PER_TASK")),
        gpus_per_task: variable("SLURM_GPUS_PER_TASK"),
    };
    let layout = Layout::of(&request, &usual, &allocation)?;

    // Until there are tasks to pass it on to, a signal ends this process, whatever it is waiting for.
    let is_starting = Arc::new(AtomicBool::new(true));
    for (_, signal) in values::SIGNALS {
        signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, is_starting.clone())?;
    }
    let signals = Signals::new(values::SIGNALS.map(|(_, number)| number))?;
    let (shares, (number, _claim)) = loop {
        let claims = Claims::lock(&folder).context("cannot see the job's other steps")?;
        let held = Vec::from_iter(claims.live.iter().flat_map(|claim| &claim.shares).filter(|_| !request.overlaps));
        if let Some(shares) = layout.fit(&held) {
            let claim = claims.add(if request.overlaps { &[] } else { &shares })?;
            break (shares, claim);
        }
        drop(claims);
        thread::sleep(channel::PAUSE);
    };
    let step = Step { number, argv, request: &request, allocation: &allocation, shares: &shares, gpus: layout.gpus };
    let members = step.members()?;
    is_starting.store(false, SeqCst);
    step::run(members, &request, signals)
}

struct Step<'a> {
    number: u64,
    argv: Vec<OsString>,
    request: &'a Request,
    allocation: &'a Allocation,
    shares: &'a [Share],
    gpus: Option<Gpus>,
}

impl Step<'_> {
    /// Every node is reached, and every file opened, before any task starts.
    fn members(&self) -> Result<Vec<Member>> {
        let here = std::env::current_dir().context("cannot find the current folder")?;
        let here = here.join(self.request.chdir.as_deref().unwrap_or_default());
        let folder: &Path = here.strip_prefix(&self.allocation.workdir).unwrap_or(&here);
        let (mut members, mut files) = (Vec::new(), Files::new()?);
        let total = self.shares.iter().map(|share| share.tasks).sum();
        for (position, share) in self.shares.iter().enumerate() {
            let (node, first) = (&self.allocation.nodes[share.rank], members.len() as u32);
            let on_node = Vec::from_iter((first..first + share.tasks).map(|task| task.to_string())).join(",");
            for local in 0..share.tasks {
                let mut env = self.variables(total);
                let numbers =
                    [("SLURM_PROCID", first + local), ("SLURM_LOCALID", local), ("SLURM_NODEID", position as u32)];
                env.extend(numbers.map(|(name, number)| (name.into(), number.to_string().into())));
                env.extend([
                    ("SLURM_GTIDS".into(), (&on_node).into()),
                    ("SLURMD_NODENAME".into(), (&node.host).into()),
                ]);
                let look_up = |name: &str| env.get(&OsString::from(name))?.to_str().map(str::to_owned);
                let names = Names { variable: &look_up, node: &node.name };
                let outlets = files.outlets(self.request, &names, first + local, total)?;
                let gpus = self.gpus.map(|gpus| match gpus {
                    Gpus::PerTask(each) => share.gpus[(local * each) as usize..][..each as usize].to_vec(),
                    Gpus::PerNode(_) | Gpus::InAll(_) => share.gpus.clone(),
                });
                let channel = allocation::door(&self.allocation.secret, share.rank).dial(&node.address, node.port);
                let channel = channel.with_context(|| format!("cannot reach {}, port {}", node.address, node.port))?;
                let task =
                    Task { argv: self.argv.clone(), env: env.into_iter().collect(), folder: folder.into(), gpus };
                members.push(Member { host: node.name.clone(), channel, task, outlets });
            }
        }
        Ok(members)
    }

    /// Those that all tasks share.
    fn variables(&self, tasks: u32) -> BTreeMap<OsString, OsString> {
        let hosts = Vec::from_iter(self.shares.iter().map(|share| self.allocation.nodes[share.rank].host.as_str()));
        let by_node = allocation::counts(&Vec::from_iter(self.shares.iter().map(|share| share.tasks)));
        let nodes = &self.allocation.nodes;
        let leader = if nodes.len() == 1 { &nodes[0].address } else { &nodes[0].host };
        let mut env = BTreeMap::from_iter(std::env::vars_os());
        for (names, value) in [
            ("STEP_ID STEPID", Some(self.number.to_string())),
            ("NTASKS NPROCS STEP_NUM_TASKS", Some(tasks.to_string())),
            ("NNODES STEP_NUM_NODES", Some(hosts.len().to_string())),
            ("TASKS_PER_NODE STEP_TASKS_PER_NODE", Some(by_node)),
            ("STEP_NODELIST", Some(hosts.join(","))),
            ("LAUNCH_NODE_IPADDR", Some(leader.to_owned())),
            ("CPUS_PER_TASK", self.request.cpus_per_task.map(|count| count.to_string())),
            ("NTASKS_PER_NODE", self.request.tasks_per_node.map(|count| count.to_string())),
        ] {
            env.extend(
                names.split(' ').filter_map(|name| Some((format!("SLURM_{name}").into(), value.clone()?.into()))),
            );
        }
        env.extend(self.request.env.iter().map(|(name, value)| (name.into(), value.into())));
        env
    }
}
