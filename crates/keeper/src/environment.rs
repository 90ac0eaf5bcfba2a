//! The variables that a task sees.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use muster_model::{RunSpec, template::Values};
use muster_user::User;

use crate::{gang, journal::Header, messages::Start};

/// Holds the slot's mark, by which the agent finds a task's processes after their keeper was killed.
pub const MARK_VARIABLE: &str = "MUSTER_KEEPER";
/// Names the `local` or `ssh` machine that a process is deleted with. So a caller's own never reaches a task.
pub const MACHINE_VARIABLE: &str = "MUSTER_WARDEN";
/// Names the session of `muster exec` that a process ends with. So no task inherits it.
pub const EXEC_VARIABLE: &str = "MUSTER_EXEC";
const SET_FOR_EACH_TASK: &[&str] = &[
    "CUDA_VISIBLE_DEVICES",
    "MUSTER_JOB_ID",
    "MUSTER_TASK_INDEX",
    "MUSTER_ATTEMPT",
    "MUSTER_NODE",
    muster_model::checkpoints::VARIABLE,
    muster_model::metrics::VARIABLE,
    MARK_VARIABLE,
    "PWD",
];

/// All that a pool's `user` gets of the agent's environment, with `LC_*`. The rest may hold the agent's keys.
const HARMLESS: &[&str] = &["PATH", "LD_LIBRARY_PATH", "LANG", "LANGUAGE", "TZ", "CUDA_DEVICE_ORDER", MACHINE_VARIABLE];

/// Whether a variable must be kept from tasks. A token also turns up under other names, such as `SUDO_COMMAND`.
pub fn holds_token(name: &OsStr, value: &OsStr) -> bool {
    const PREFIX: &[u8] = b"muster1_";
    let starts_token = |text: &[u8]| text.starts_with(PREFIX) && text[PREFIX.len()..].iter().all(u8::is_ascii_hexdigit);
    name == "MUSTER_TOKEN" || value.as_bytes().windows(PREFIX.len() + 64).any(starts_token)
}

/// The variables that all tasks of a job share, and that no task replaces.
pub struct Inherited(Vec<CString>);

impl Inherited {
    pub fn new(run: &RunSpec, user: Option<&User>) -> Self {
        let is_harmless = |name: &str| HARMLESS.contains(&name) || name.starts_with("LC_");
        let mut variables: Vec<(OsString, OsString)> = match &run.base_env {
            Some(base) => {
                let callers = base.iter().filter(|(name, _)| *name != MACHINE_VARIABLE);
                let machine = std::env::vars_os().filter(|(name, _)| name == MACHINE_VARIABLE);
                callers.map(|(name, value)| (name.into(), value.into())).chain(machine).collect()
            }
            None => std::env::vars_os()
                .filter(|(name, _)| user.is_none() || name.to_str().is_some_and(is_harmless))
                .collect(),
        };
        for (name, value) in user.into_iter().flat_map(User::variables) {
            variables.retain(|(other, _)| other != name);
            variables.push((name.into(), value.into()));
        }
        let is_a_members = variables.iter().any(|(name, _)| name == "MUSTER_NODES");
        let replaced = |name: &str| {
            name.starts_with("MUSTER_PARAM_")
                || name == EXEC_VARIABLE
                || name == crate::open_files::VARIABLE
                || gang::is_of_another_gang(name, is_a_members)
                || SET_FOR_EACH_TASK.contains(&name)
                || run.env.contains_key(name)
                || run.secrets.iter().any(|secret| secret == name)
        };
        let kept =
            variables.iter().filter(|(name, value)| !holds_token(name, value) && !name.to_str().is_some_and(replaced));
        Self(kept.filter_map(|(name, value)| assignment(name.as_bytes(), value.as_bytes())).collect())
    }

    pub fn and<'a>(&'a self, own: &'a [CString]) -> Vec<&'a CStr> {
        self.0.iter().chain(own).map(CString::as_c_str).collect()
    }

    /// For a member of a gang, some of whose own variables have names that other tasks inherit.
    pub fn beneath<'a>(&'a self, own: &'a [CString]) -> Vec<&'a CStr> {
        let name = |variable: &'a CString| variable.as_bytes().split(|byte| *byte == b'=').next();
        let kept = self.0.iter().filter(|inherited| own.iter().all(|own| name(own) != name(inherited)));
        kept.chain(own).map(CString::as_c_str).collect()
    }
}

/// The variables of one task. The error is the name of one that cannot be passed.
pub fn own(
    run: &RunSpec,
    start: &Start,
    values: &Values,
    header: &Header,
    folder: &Path,
) -> Result<Vec<CString>, String> {
    let mut variables: BTreeMap<_, _> =
        run.env.iter().map(|(name, value)| (name.clone(), values.text(value))).collect();
    variables.extend(start.secrets.iter().map(|(name, value)| (name.clone(), value.reveal().to_owned())));
    variables.extend([
        ("CUDA_VISIBLE_DEVICES".to_owned(), start.gpus.join(",")),
        ("MUSTER_JOB_ID".to_owned(), start.task.job.to_string()),
        ("MUSTER_ATTEMPT".to_owned(), start.attempt.to_string()),
        ("MUSTER_NODE".to_owned(), header.node.clone()),
        (MARK_VARIABLE.to_owned(), header.mark.clone()),
    ]);
    variables.extend(values.variables());
    if let Some(seat) = &start.seat {
        variables.extend(gang::variables(seat, start.task.index));
        variables.entry(gang::PROCESSES.to_owned()).or_insert_with(|| start.gpus.len().max(1).to_string());
    }
    variables.remove("PWD");
    let variables = variables.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let variables = variables.chain([("PWD", folder.as_os_str().as_bytes())]);
    variables.map(|(name, value)| assignment(name.as_bytes(), value).ok_or_else(|| name.to_owned())).collect()
}

/// Names the file that the task may append its metrics to.
pub fn metrics_file(path: &Path) -> Option<CString> {
    assignment(muster_model::metrics::VARIABLE.as_bytes(), path.as_os_str().as_bytes())
}

pub fn checkpoint_folder(path: &Path) -> Option<CString> {
    assignment(muster_model::checkpoints::VARIABLE.as_bytes(), path.as_os_str().as_bytes())
}

fn assignment(name: &[u8], value: &[u8]) -> Option<CString> {
    let mut text = Vec::with_capacity(name.len() + value.len() + 2);
    [name, b"=", value].iter().for_each(|part| text.extend_from_slice(part));
    CString::new(text).ok()
}

#[cfg(test)]
mod tests {
    use muster_model::{AssignmentId, Command, JobId, JobSpec, Resources, Size, TaskId, TaskIndex};

    use super::*;

    #[test]
    fn each_variable_is_set_once_and_no_token_is_inherited() {
        let map = |pairs: &[(&str, &str)]| pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let sudo = format!("env T=muster1_{}_00 muster", "ab".repeat(32));
        let mut run = RunSpec::clone(&JobSpec::new("job", Command::Shell("true".into())).run);
        run.env = map(&[("OUT", "out-{{index}}"), ("MUSTER_ATTEMPT", "9")]);
        run.base_env = Some(map(&[
            ("HOME", "/home/a"),
            ("OUT", "old"),
            ("CUDA_VISIBLE_DEVICES", "0"),
            ("PWD", "/old"),
            ("MUSTER_TOKEN", "secret"),
            ("SUDO_COMMAND", &sudo),
            ("MUSTER_PARAM_OLD", "1"),
            (MACHINE_VARIABLE, "/callers.machine"),
        ]));
        let params = vec![("line".to_owned(), "a b".to_owned())];
        let task = TaskId { job: JobId(4), index: TaskIndex(7) };
        let (resources, output_limit) = (Resources::default(), Size(0));
        let start = Start {
            id: AssignmentId(1),
            task,
            attempt: 2,
            resources,
            gpus: vec!["GPU-a".into(), "GPU-b".into()],
            seat: None,
            resumes: false,
            secrets: Vec::new(),
            params: Ok(vec![]),
            output_limit,
            image: None,
        };
        let header = Header { node: "n1".into(), mark: "m".into(), ..Header::default() };

        let own = own(&run, &start, &Values { index: task.index, params: &params }, &header, Path::new("/w")).unwrap();

        let inherited = Inherited::new(&run, None);
        let all: Vec<_> = inherited.and(&own).iter().map(|text| text.to_str().unwrap()).collect();
        assert_eq!(
            all.join(";"),
            "HOME=/home/a;CUDA_VISIBLE_DEVICES=GPU-a,GPU-b;MUSTER_ATTEMPT=2;MUSTER_JOB_ID=4;MUSTER_KEEPER=m;\
             MUSTER_NODE=n1;MUSTER_PARAM_LINE=a b;MUSTER_TASK_INDEX=7;OUT=out-7;PWD=/w"
        );
    }
}
