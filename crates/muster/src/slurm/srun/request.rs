//! The options of `srun`.

use std::{collections::VecDeque, time::Duration};

use muster_import::slurm::{
    options::{self, Described, Word},
    values,
};

const OBEYED: Described = "N|nodes= n|ntasks= ntasks-per-node= tasks-per-node= c|cpus-per-task= w|nodelist= x|exclude= \
    r|relative= gres= G|gpus= gpus-per-node= gpus-per-task= overlap O|overcommit D|chdir= export= l|label o|output= \
    e|error= open-mode= K|kill-on-bad-exit? W|wait= mpi= m|distribution= jobid=";
/// A step shares its job's memory, and Muster binds nothing to cores.
const WITHOUT_EFFECT: Described = "mem= mem-per-cpu= mem-per-gpu= cpu-bind= mem-bind= accel-bind= hint= threads-per-core= \
    exact exclusive? whole s|oversubscribe u|unbuffered v|verbose Q|quiet J|job-name= comment= A|account= p|partition= \
    q|qos= wckey= gpu-bind= tres-bind= gres-flags= B|extra-node-info= sockets-per-node= cores-per-socket= \
    ntasks-per-core= ntasks-per-socket=";

#[derive(Default)]
pub struct Request {
    pub nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub only: String,
    pub except: String,
    pub first_node: u32,
    pub gpus: Option<Gpus>,
    /// It neither waits for other steps nor keeps them waiting.
    pub overlaps: bool,
    pub overcommits: bool,
    pub chdir: Option<String>,
    pub env: Vec<(String, String)>,
    pub labels: bool,
    pub output: Option<String>,
    pub error: Option<String>,
    pub appends: bool,
    pub kills_on_failure: bool,
    /// How long the others may run on after the first task has ended.
    pub wait: Option<Duration>,
}

#[derive(Clone, Copy)]
pub enum Gpus {
    PerTask(u32),
    PerNode(u32),
    InAll(u32),
}

impl Request {
    /// Leaves the command in `words`.
    pub fn read(words: &mut VecDeque<String>) -> Result<Self, String> {
        let mut request = Self::default();
        while let Some(word) = options::take(&[OBEYED, WITHOUT_EFFECT], words)? {
            match word {
                Word::Known(name, value) => request.set(name, value).map_err(|cause| format!("--{name}: {cause}"))?,
                Word::Unknown(name) => return Err(format!("Muster's srun cannot do {name}; nothing was started")),
            }
        }
        if words.is_empty() {
            return Err("there is no command".to_owned());
        }
        if words.iter().any(|word| word == ":") {
            return Err("a `:` starts tasks of several kinds, which Muster's srun cannot do".to_owned());
        }
        Ok(request)
    }

    fn set(&mut self, name: &str, value: String) -> Result<(), String> {
        let gpus = |value| values::gpus(value).map(|gpus| gpus.count);
        match name {
            "nodes" => self.nodes = Some(values::nodes(&value)?),
            "ntasks" => self.tasks = Some(values::count(&value)?),
            "ntasks-per-node" | "tasks-per-node" => self.tasks_per_node = Some(values::count(&value)?),
            "cpus-per-task" => self.cpus_per_task = Some(values::count(&value)?),
            "nodelist" => self.only = value,
            "exclude" => self.except = value,
            "relative" => self.first_node = values::whole(&value)?,
            "gres" => match values::gres(&value)? {
                (gpus, false) => self.gpus = Some(Gpus::PerNode(gpus.map_or(0, |gpus| gpus.count))),
                (_, true) => return Err("Muster gives out only GPUs".to_owned()),
            },
            "gpus" => self.gpus = Some(Gpus::InAll(gpus(&value)?)),
            "gpus-per-node" => self.gpus = Some(Gpus::PerNode(gpus(&value)?)),
            "gpus-per-task" => self.gpus = Some(Gpus::PerTask(gpus(&value)?)),
            "overlap" => self.overlaps = true,
            "overcommit" => self.overcommits = true,
            "chdir" => self.chdir = Some(value),
            "export" => match values::export(&value) {
                values::Export { only: None, set, .. } => self.env = set,
                _ => return Err("tasks get all of the script's variables; start the list with ALL".to_owned()),
            },
            "label" => self.labels = true,
            "output" => self.output = Some(value),
            "error" => self.error = Some(value),
            "open-mode" => self.appends = value.starts_with(['a', 'A']),
            "kill-on-bad-exit" => self.kills_on_failure = value != "0",
            "wait" => {
                self.wait = Some(Duration::from_secs(values::whole(&value)?.into())).filter(|wait| !wait.is_zero());
            }
            "mpi" if value != "none" => return Err("Muster has no PMI, so MPI's ranks would not meet".to_owned()),
            "distribution" if !matches!(value.split(':').next(), Some("block" | "*")) => {
                return Err("tasks are always laid out in blocks".to_owned());
            }
            "jobid" if crate::slurm::variable("SLURM_JOB_ID") != Some(value) => {
                return Err("tasks start only in the script's own job".to_owned());
            }
            _ => {}
        }
        Ok(())
    }
}
