//! A job as it is stored, after its file has been read and checked.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{EndsWith, FileId, IndexSet, JobId, Needs, Span, early_stopping::EarlyStopping, sweep::Sweep, template};

/// A task's parameters, by name, in the order of the `each` file's columns.
pub type Params = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: String,
    pub indexes: IndexSet,
    /// The rows of `each`: task `i` takes its parameters from row `i`.
    pub table: Option<FileId>,
    /// `grid` and `random`, which give the parameters in the place of a table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Arc<Sweep>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub early_stopping: Option<Box<EarlyStopping>>,
    pub needs: Needs,
    pub priority: i32,
    pub max_parallel: Option<u32>,
    pub retries: u32,
    pub after: Vec<JobId>,
    pub on_node_fault: OnNodeFault,
    /// `None` is the server's.
    pub lost_after: Option<LostAfter>,
    /// Set for a gang, whose ranks are the `indexes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gang: Option<EndsWith>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub preemptible: bool,
    /// The weight of its owner's fair share. It is the token's, and no key of the job file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<u32>,
    /// Told when the job ends or is held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notify: Option<crate::notify::Webhook>,
    pub run: Arc<RunSpec>,
}

impl JobSpec {
    /// One task, with every other key at its default.
    pub fn new(name: impl Into<String>, command: Command) -> Self {
        Self {
            name: name.into(),
            indexes: IndexSet::counting(1),
            table: None,
            sweep: None,
            early_stopping: None,
            needs: Needs::default(),
            priority: 0,
            max_parallel: None,
            retries: 0,
            after: Vec::new(),
            on_node_fault: OnNodeFault::Rerun,
            lost_after: None,
            gang: None,
            preemptible: false,
            share: None,
            notify: None,
            run: Arc::new(RunSpec {
                command,
                env: BTreeMap::new(),
                secrets: Vec::new(),
                base_env: None,
                workdir: None,
                upload: None,
                outputs: Vec::new(),
                inputs: BTreeMap::new(),
                output_to: None,
                checkpoint_to: None,
                timeout: None,
                grace: Span::seconds(10),
                ok_codes: vec![0],
                image: None,
                volumes: Vec::new(),
                brake: true,
            }),
        }
    }
}

/// The part of a job that a node needs. `command`, `env`, `workdir` and `outputs` still hold their `{{NAME}}`s.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunSpec {
    pub command: Command,
    pub env: BTreeMap<String, String>,
    /// Their names, sorted. The values come with each order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// Stands in for the agent's own environment, as it is. It may hold secrets, so the API never shows it.
    pub base_env: Option<BTreeMap<String, String>>,
    pub workdir: Option<String>,
    /// A tar archive that becomes the working folder.
    pub upload: Option<FileId>,
    pub outputs: Vec<String>,
    /// From a path in the working folder to its location. See [`Self::inputs_of`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, String>,
    /// `None` keeps the outputs on the server. See [`Self::destination_of`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_to: Option<String>,
    /// A prefix. `None` keeps the checkpoints on the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint_to: Option<crate::data::Location>,
    pub timeout: Option<Span>,
    pub grace: Span,
    pub ok_codes: Vec<u8>,
    pub image: Option<String>,
    pub volumes: Vec<Volume>,
    /// `false` lets every task run, whatever fails.
    pub brake: bool,
}

impl RunSpec {
    /// The paths on the node that every task needs. Of a `workdir` with a `{{NAME}}`, that is the folder above it.
    pub fn host_paths(&self) -> Vec<String> {
        let workdir = self.workdir.as_deref().filter(|_| self.upload.is_none()).and_then(|workdir| {
            let Some((first_value, _)) = template::placeholders(workdir).next() else { return Some(workdir) };
            Some(&workdir[..=workdir[..first_value].rfind('/')?])
        });
        self.volumes.iter().map(|volume| volume.host.as_str()).chain(workdir).map(str::to_owned).collect()
    }
}

/// A folder or file of the node that a container sees. Both paths are absolute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub host: String,
    pub container: String,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Run as it is.
    List(Vec<String>),
    /// Run by `sh -c`.
    Shell(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnNodeFault {
    Rerun,
    /// The task must never start twice.
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LostAfter {
    Silence(Span),
    /// Wait for proof that the attempt is dead.
    Never,
}
