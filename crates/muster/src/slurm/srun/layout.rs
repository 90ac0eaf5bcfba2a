//! Which of the job's nodes a step's tasks go to.

use anyhow::{Context, Result, bail, ensure};

use super::request::{Gpus, Request};
use crate::slurm::{
    allocation::{Allocation, spread},
    claims::Share,
    scontrol::hosts_in,
};

/// What the job says, where `srun` says nothing.
pub struct Usual {
    pub tasks: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub gpus_per_task: Option<u32>,
}

pub struct Layout<'a> {
    allocation: &'a Allocation,
    /// The ranks that may take part.
    candidates: Vec<usize>,
    /// For each node that will.
    tasks: Vec<u32>,
    cpus_per_task: u32,
    pub gpus: Option<Gpus>,
}

impl<'a> Layout<'a> {
    /// Refuses what the job could not hold even if nothing else ran.
    pub fn of(request: &Request, usual: &Usual, allocation: &'a Allocation) -> Result<Self> {
        let (only, except) = (ranks(&request.only, allocation)?, ranks(&request.except, allocation)?);
        let all = allocation.nodes.len();
        let is_wanted = |rank: &usize| (only.is_empty() || only.contains(rank)) && !except.contains(rank);
        let candidates = Vec::from_iter((request.first_node as usize..all).filter(is_wanted));
        let at_hand = candidates.len() as u32;
        let nodes = request.nodes.or((!only.is_empty()).then_some(at_hand));
        let wanted = nodes.unwrap_or(1).max(1);
        ensure!(wanted <= at_hand, "it asks for {wanted} of the job's nodes, and can have {at_hand}");

        let in_job = usual.tasks.unwrap_or(all as u32).max(1);
        let tasks = match (request.tasks, request.tasks_per_node) {
            (Some(tasks), _) => tasks,
            (None, Some(each)) => each.saturating_mul(nodes.unwrap_or(at_hand)),
            (None, None) => in_job.div_ceil(all as u32).saturating_mul(nodes.unwrap_or(at_hand)).min(in_job),
        };
        let by_limit = request.tasks_per_node.map(|each| tasks.div_ceil(each).min(at_hand));
        let tasks = spread(tasks, nodes.or(by_limit).unwrap_or(at_hand).min(tasks) as usize);
        let most = tasks[0];
        ensure!(
            request.tasks_per_node.is_none_or(|each| most <= each),
            "--ntasks-per-node leaves no room for the tasks"
        );

        let cpus_per_task =
            if request.overcommits { 0 } else { request.cpus_per_task.or(usual.cpus_per_task).unwrap_or(1) };
        let gpus = request.gpus.or(usual.gpus_per_task.map(Gpus::PerTask));
        let layout = Self { allocation, candidates, tasks, cpus_per_task, gpus };
        let (cpus, gpus) = layout.needs(most);
        for (what, needed, had) in [("CPUs", cpus, allocation.cpus), ("GPUs", gpus, allocation.gpus)] {
            if needed > had {
                bail!("it needs {needed} {what} on one node, and the job has {had} on each; ask for more with #SBATCH");
            }
        }
        Ok(layout)
    }

    fn needs(&self, tasks: u32) -> (u32, u32) {
        let gpus = match self.gpus {
            None => 0,
            Some(Gpus::PerTask(each)) => each.saturating_mul(tasks),
            Some(Gpus::PerNode(each)) => each,
            Some(Gpus::InAll(all)) => all.div_ceil(self.tasks.len() as u32),
        };
        (self.cpus_per_task.saturating_mul(tasks), gpus)
    }

    /// `None` while other steps hold too much.
    pub fn fit(&self, held: &[&Share]) -> Option<Vec<Share>> {
        let mut candidates = self.candidates.iter();
        let share = |&tasks: &u32| {
            let (cpus, gpus) = self.needs(tasks);
            candidates.find_map(|&rank| {
                let here = || held.iter().filter(move |share| share.rank == rank);
                let free = (0..self.allocation.gpus).filter(|gpu| here().all(|share| !share.gpus.contains(gpu)));
                let free = Vec::from_iter(free.take(gpus as usize));
                let has_cpus = here().map(|share| share.cpus).sum::<u32>() + cpus <= self.allocation.cpus;
                (has_cpus && free.len() == gpus as usize).then_some(Share { rank, tasks, cpus, gpus: free })
            })
        };
        self.tasks.iter().map(share).collect()
    }
}

/// A node goes by its place in `SLURM_JOB_NODELIST`, by its name in Muster, or by what `hostname` prints there.
fn ranks(list: &str, allocation: &Allocation) -> Result<Vec<usize>> {
    let mut ranks = Vec::new();
    for host in hosts_in(list)? {
        let nodes = || allocation.nodes.iter().enumerate().filter(|(rank, _)| !ranks.contains(rank));
        let is_its_machine = |machine: &str| machine == host || machine.split('.').next() == Some(host);
        let found = nodes().find(|(_, node)| node.host == host || node.name == host);
        let found = found.or_else(|| nodes().find(|(_, node)| is_its_machine(&node.machine)));
        ranks.push(found.with_context(|| format!("{host:?} is not in $SLURM_JOB_NODELIST, or is named twice"))?.0);
    }
    Ok(ranks)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slurm::allocation::Node;

    /// In a job of four tasks with a GPU each, on two nodes of four CPUs.
    fn fit(options: &str, held: &[&Share]) -> Result<Option<Vec<Share>>> {
        let node = |host: &str| Node {
            host: host.into(),
            name: host.into(),
            machine: format!("box-{host}.example.com"),
            address: host.into(),
            port: 0,
        };
        let nodes = vec![node("a"), node("b")];
        let allocation = Allocation { nodes, secret: String::new(), cpus: 4, gpus: 2, workdir: "/".into() };
        let mut words = options.split_whitespace().chain(["true"]).map(String::from).collect();
        let request = Request::read(&mut words).map_err(anyhow::Error::msg)?;
        let usual = Usual { tasks: Some(4), cpus_per_task: Some(2), gpus_per_task: Some(1) };
        Ok(Layout::of(&request, &usual, &allocation)?.fit(held))
    }

    #[test]
    fn tasks_are_spread_over_the_nodes_that_are_asked_for() {
        for (options, expected) in [
            ("", &[(0, 2), (1, 2)][..]),
            ("-n3", &[(0, 2), (1, 1)]),
            ("--ntasks-per-node=1", &[(0, 1), (1, 1)]),
            ("-N1 -n1 -w b", &[(1, 1)]),
            ("-n1 -w box-b.example.com --gpu-bind=closest --gres-flags=enforce-binding", &[(1, 1)]),
            ("-x box-a", &[(1, 2)]),
            ("-x a", &[(1, 2)]),
        ] {
            let shares = fit(options, &[]).unwrap().unwrap();
            assert_eq!(Vec::from_iter(shares.iter().map(|share| (share.rank, share.tasks))), expected, "{options}");
        }
    }

    #[test]
    fn a_step_takes_what_others_leave_or_waits() {
        let first = Share { rank: 0, tasks: 1, cpus: 2, gpus: vec![0] };
        assert_eq!(fit("-n1", &[&first]).unwrap().unwrap(), [Share { gpus: vec![1], ..first.clone() }]);
        assert_eq!(fit("-n1 -c4", &[&first]).unwrap().unwrap()[0].rank, 1);
        assert_eq!(fit("", &[&first]).unwrap(), None);
    }

    #[test]
    fn what_can_never_run_is_refused() {
        for (options, cause) in [
            ("-N3", "can have 2"),
            ("-n6", "6 CPUs"),
            ("-n1 --gres=gpu:3", "3 GPUs"),
            ("-w c", "is not in"),
            ("--mpi=pmix", "no PMI"),
            ("--pty", "cannot do --pty"),
        ] {
            let error = fit(options, &[]).unwrap_err().to_string();
            assert!(error.contains(cause), "{options}: {error}");
        }
    }
}
