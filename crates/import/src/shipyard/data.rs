//! A task's volumes, inputs and outputs.

use muster_model::blank;

use super::{Site, paths};
use crate::{braces, shell, tree::At};

const FILE_SHARE: &str = "Muster reads and writes blobs, and no file share; mount it as a volume";
const OF_STORAGE: &[(&str, &str)] = &[
    ("storage_account_settings", "the account is AZURE_STORAGE_ACCOUNT in the agents' environment"),
    ("include exclude", "Muster takes all that lies under a prefix, and leaves out no output"),
    ("blobxfer_extra_options", "Muster does not use blobxfer"),
    ("condition", "outputs are stored only when the task succeeds"),
];

#[derive(Default)]
pub struct Data {
    pub inputs: Vec<(String, String)>,
    pub outputs: Vec<String>,
    pub output_to: Option<String>,
    /// Lines of shell for before the command.
    pub before: Vec<String>,
    /// A command for after it has succeeded.
    pub after: Option<String>,
    /// Where the job differs from the source.
    pub notes: Vec<String>,
}

impl Data {
    /// Marks what the source meant as text, and a job with these parameters would expand.
    pub fn mark_braces(&mut self, parameters: &[String]) {
        let texts = self.inputs.iter_mut().flat_map(|(path, url)| [path, url]).chain(&mut self.outputs);
        for text in texts.chain(&mut self.output_to).chain(&mut self.before).chain(&mut self.after) {
            *text = braces::mark(text, parameters);
        }
    }

    /// A job's `inputs` has each path once.
    pub fn add_input(&mut self, mut path: String, url: String) {
        if self.inputs.iter().any(|(known, _)| *known == path) {
            path = blank::mark(&format!("another path for input {}, as {path} is taken", self.inputs.len() + 1));
        }
        self.inputs.push((path, url));
    }
}

pub fn volumes(levels: [&At; 2], site: &Site) -> Vec<String> {
    let mut volumes = Vec::new();
    for (level, kind) in levels.iter().flat_map(|level| [(level, "data_volumes"), (level, "shared_data_volumes")]) {
        for item in level.get(kind).items() {
            let Some(name) = item.text() else { continue };
            let known =
                site.config.as_ref().map(|config| config.get("global_resources.volumes").get(kind).member(name));
            let Some(volume) = known.filter(At::is_set) else {
                item.take("volumes");
                volumes.push(blank::mark(&format!("the volume {name}, which no config file has, as HOST:CONTAINER")));
                continue;
            };
            let host = match kind {
                "data_volumes" => {
                    // With options but no host path, Shipyard binds the same path of the host.
                    let is_mirror = !volume.get("host_path").is_set() && volume.get("bind_options").is_set();
                    volume
                        .get(if is_mirror { "container_path" } else { "host_path" })
                        .take("volumes")
                        .map(paths::expand)
                }
                _ => Some(paths::mount_point(name)),
            };
            let Some(host) = host else {
                [&item, &volume]
                    .iter()
                    .for_each(|at| at.leave("a volume without a host path is only a folder in the container"));
                continue;
            };
            item.take("volumes");
            let inside = volume.get("container_path").take("volumes").map_or(host.clone(), paths::expand);
            let mode = if volume.get("bind_options").take("volumes") == Some("ro") { ":ro" } else { "" };
            let volume = format!("{host}:{inside}{mode}");
            volumes.retain(|known| *known != volume);
            volumes.push(volume);
        }
    }
    volumes
}

/// The container and the folders of `remote_path`, unless it is in a file share.
pub fn blob_path<'a>(storage: &At<'a>, to: &str) -> Option<Vec<&'a str>> {
    if storage.get("is_file_share").flag() == Some(true) {
        storage.leave(FILE_SHARE);
        return None;
    }
    let path = storage.get("remote_path").or(storage.get("container")).take(to)?;
    storage.get("is_file_share").take(to);
    storage.leave_all(OF_STORAGE);
    Some(path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>()).filter(|parts| !parts.is_empty())
}

pub fn read(job: &At, task: &At) -> Data {
    let mut data = Data::default();
    let mut downloads = Vec::new();
    for file in [task.get("resource_files"), task.get("multi_instance.resource_files")].iter().flat_map(At::items) {
        let blob = file.get("blob_source").text().and_then(|url| url.split_once(".blob.core.windows.net/"));
        let blob = blob.and_then(|(_, path)| path.split('?').next()).filter(|path| !path.contains('%'));
        match (blob, paths::in_work(&file.get("file_path"))) {
            (Some(blob), Some(path)) if !path.is_empty() => {
                file.get("blob_source").take("inputs, without its account and signature");
                file.get("file_path").take("inputs");
                data.add_input(path, format!("az://{blob}"));
                data.before.extend(paths::chmod(&file, "command"));
            }
            _ => downloads.push(file),
        }
    }
    data.before.extend(paths::fetch(&downloads, "command"));
    for level in [job, task] {
        level.get("input_data.azure_batch").leave("tasks pass files through storage: see `output_to` and `inputs`");
        level.get("input_data.azure_storage").items().iter().for_each(|storage| input(storage, &mut data));
    }
    for storage in task.get("output_data.azure_storage").items() {
        match data.output_to {
            None => output(&storage, &mut data),
            Some(_) => storage.leave("a job has only one `output_to`"),
        }
    }
    data
}

fn input(storage: &At, data: &mut Data) {
    let Some(folder) = paths::in_work(&storage.get("local_path")) else {
        return storage.leave("`inputs` go into the task's working folder, and this went elsewhere");
    };
    let Some(remote) = blob_path(storage, "inputs") else { return };
    storage.get("local_path").take("inputs");
    let (url, options) = (format!("az://{}", remote.join("/")), storage.get("blobxfer_extra_options"));
    if options.is("--rename") && !folder.is_empty() {
        options.take("inputs");
        return data.add_input(folder, url);
    }
    if remote[1..].last().is_some_and(|name| name.contains('.')) {
        data.notes.push(format!("If {url} is one blob, take the / off its end in `inputs`."));
    }
    // blobxfer keeps the folders below the container, less those that it is told to strip.
    let stripped = options
        .text()
        .and_then(|text| text.strip_prefix("--strip-components")?.trim_start_matches([' ', '=']).parse().ok());
    let stripped = stripped.and_then(|count: usize| options.take("inputs").map(|_| count)).unwrap_or(0);
    let kept = remote[1..].iter().skip(stripped).copied();
    let path = Vec::from_iter([&*folder].into_iter().chain(kept).filter(|part| !part.is_empty())).join("/");
    data.add_input(if path.is_empty() { ".".to_owned() } else { path }, url + "/");
}

fn output(storage: &At, data: &mut Data) {
    let Some(local) = paths::in_work(&storage.get("local_path")) else {
        return storage.leave("`outputs` come from the task's working folder, and this lay elsewhere");
    };
    let Some(remote) = blob_path(storage, "output_to") else { return };
    storage.get("local_path").take("outputs");
    if storage.get("condition").is("tasksuccess") {
        storage.get("condition").take("output_to");
    }
    data.output_to = Some(format!("az://{}", remote.join("/")));
    let mut patterns = storage.get("include").take_texts("outputs");
    // Shipyard's default is the folder above the working folder.
    if !storage.get("local_path").is_set() {
        patterns.iter_mut().for_each(|pattern| *pattern = pattern.strip_prefix("wd/").unwrap_or(pattern));
        let note = "Shipyard stored the outputs under wd/, beside stdout.txt and stderr.txt. Here they have no wd/, and \
            those two are in `muster logs`.";
        data.notes.push(note.to_owned());
    }
    data.outputs = match (&*local, patterns.is_empty()) {
        ("", true) => vec!["**".to_owned()],
        ("", false) => patterns.iter().map(|pattern| format!("**/{pattern}")).collect(),
        (_, true) => {
            data.notes.push(format!(
                "If {local} is a folder, its files keep {local}/ in their names; under Shipyard they lost it."
            ));
            vec![local.clone(), format!("{local}/**")]
        }
        (_, false) => {
            // Shipyard stored them without this folder, and an output keeps its path.
            data.after = Some(format!("cp -R {}/. .", shell::word(&local)));
            patterns.iter().map(|pattern| pattern.to_string()).collect()
        }
    };
}
