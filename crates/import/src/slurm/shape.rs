//! From Slurm's tasks, and its resources for each task, CPU or GPU, to what one node must give.

use super::{ledger::Ledger, values};
use crate::ImportError;

pub struct Shape {
    pub nodes: u32,
    /// Slurm's tasks, which `srun` starts. `None` if the script names no number, which means one on each node.
    pub tasks: Option<u32>,
    /// These three only as the script gives them.
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub gpus_per_task: Option<u32>,
    /// With `--gpus` and `--mem-per-cpu`, which have variables of their own.
    pub counts_all_gpus: bool,
    pub has_memory_per_cpu: bool,
    /// The rest is for each node.
    pub cpus: u64,
    pub gpus: u64,
    pub gpu_model: Option<String>,
    pub memory_mib: Option<u64>,
}

impl Shape {
    /// `nodes` takes the place of the script's number.
    pub fn of(ledger: &mut Ledger, nodes: Option<u32>) -> Result<Self, ImportError> {
        let nodes = nodes.or(ledger.take("nodes", "nodes", values::nodes)?);
        let tasks = ledger.take("ntasks", "cpus, and the tasks of srun", values::count)?;
        let tasks_per_node = ledger.take("ntasks-per-node", "cpus, and the tasks of srun", values::count)?;
        let tasks_per_gpu = ledger.take("ntasks-per-gpu", "cpus, and the tasks of srun", values::count)?;
        let for_task = ledger.take("gpus-per-task", "gpus", values::gpus)?;
        let for_job = ledger.take("gpus", "gpus", values::gpus)?;
        let (listed, has_others) = ledger.take("gres", "gpus", values::gres)?.unwrap_or_default();
        if has_others {
            ledger.leave("gres", "only its GPUs are reserved; mark nodes that have the rest with `labels`");
        }
        let for_node = ledger.take("gpus-per-node", "gpus", values::gpus)?.or(listed);
        let gpu_model = [&for_task, &for_node, &for_job].into_iter().find_map(|gpus| gpus.as_ref()?.model.clone());
        let [for_task, for_node, for_job] =
            [for_task, for_node, for_job].map(|gpus| gpus.map(|gpus| gpus.count).filter(|count| *count > 0));

        let share = |all: Option<u32>, each: Option<u32>| Some(all?.div_ceil(each?));
        let nodes = nodes.or(share(tasks, tasks_per_node)).or(share(for_job, for_node)).unwrap_or(1);
        let gpus_on_node = for_node.or(share(for_job, Some(nodes)));
        let by_gpus = tasks_per_gpu.zip(gpus_on_node).map(|(each, gpus)| each.saturating_mul(gpus));
        let tasks = tasks.or(tasks_per_node.or(by_gpus).map(|each| each.saturating_mul(nodes)));
        let tasks = tasks.or(share(for_job, for_task));
        let on_node = share(tasks, Some(nodes)).unwrap_or(1);
        if tasks.is_some_and(|tasks| tasks < nodes) {
            return Err(ledger.error("ntasks", &format!("there are fewer tasks than the {nodes} nodes")));
        }
        if tasks_per_node.is_some_and(|most| on_node > most) {
            return Err(ledger.error("ntasks", "it is more than --nodes times --ntasks-per-node"));
        }
        let by_tasks = for_task.map(|each| u64::from(each) * u64::from(on_node));
        let by_tasks = by_tasks.or(share(Some(on_node), tasks_per_gpu).map(u64::from));
        let gpus = by_tasks.max(gpus_on_node.map(u64::from)).unwrap_or(0);

        let cpus_per_task = ledger.take("cpus-per-task", "cpus", values::count)?;
        let cpus_per_gpu = ledger.take("cpus-per-gpu", "cpus", values::count)?.unwrap_or(0);
        let least = ledger.take("mincpus", "cpus", values::count)?.unwrap_or(1);
        let cpus = u64::from(cpus_per_task.unwrap_or(1)) * u64::from(on_node);
        let cpus = cpus.max(gpus.saturating_mul(cpus_per_gpu.into())).max(least.into());

        let (mut memory_mib, mut has_memory_per_cpu) = (None, false);
        for (name, times) in [("mem", 1), ("mem-per-cpu", cpus), ("mem-per-gpu", gpus)] {
            match ledger.take(name, "memory", values::memory)?.map(|mib| mib.saturating_mul(times)) {
                None => {}
                Some(0) if times == 0 => ledger.leave(name, "the job asks for no GPU"),
                Some(0) => ledger.leave(name, "0 is all of a node's memory; the job has no limit, and reserves none"),
                Some(_) if memory_mib.is_some() => {
                    return Err(ledger.error(name, "give only one of --mem, --mem-per-cpu and --mem-per-gpu"));
                }
                mib => (memory_mib, has_memory_per_cpu) = (mib, name == "mem-per-cpu"),
            }
        }
        let gpu_model = gpu_model.filter(|_| gpus > 0);
        let (gpus_per_task, counts_all_gpus) = (for_task, for_job.is_some());
        Ok(Self {
            nodes,
            tasks,
            tasks_per_node,
            cpus_per_task,
            gpus_per_task,
            counts_all_gpus,
            has_memory_per_cpu,
            cpus,
            gpus,
            gpu_model,
            memory_mib,
        })
    }
}
