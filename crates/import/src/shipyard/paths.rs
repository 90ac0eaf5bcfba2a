//! Azure Batch's folders, and files that are fetched into them.

use crate::{WORK, shell, tree::At};

pub const ROOT: &str = "/mnt/batch/tasks";
pub const FOLDERS: [(&str, &str); 5] = [
    ("AZ_BATCH_NODE_ROOT_DIR", ROOT),
    ("AZ_BATCH_NODE_SHARED_DIR", "/mnt/batch/tasks/shared"),
    ("AZ_BATCH_NODE_STARTUP_DIR", "/mnt/batch/tasks/startup"),
    ("AZ_BATCH_NODE_MOUNTS_DIR", "/mnt/batch/tasks/fsmounts"),
    ("AZ_BATCH_TASK_WORKING_DIR", WORK),
];
const FETCH: &str =
    r#"fetch() { mkdir -p "$(dirname "$1")" && { curl -fsSLo "$1" "$2" || wget -qO "$1" "$2"; } || exit; }"#;

pub fn expand(text: &str) -> String {
    FOLDERS.iter().chain(&[("AZ_BATCH_TASK_DIR/wd", WORK)]).fold(text.to_owned(), |text, (name, path)| {
        text.replace(&format!("${{{name}}}"), path).replace(&format!("${name}"), path)
    })
}

/// Where a shared volume is on a node.
pub fn mount_point(volume: &str) -> String {
    format!("{ROOT}/mounts/{}", crate::draft::plain_name(volume))
}

/// The path from a task's working folder, which is empty for that folder itself. `None` is outside it.
pub fn in_work(at: &At) -> Option<String> {
    let path = expand(at.text().unwrap_or_default());
    let path = path.strip_prefix(WORK).map_or(&*path, |rest| rest.trim_start_matches('/'));
    let path = path.trim_start_matches("./").trim_end_matches('/');
    (!path.starts_with(['/', '$']) && !path.contains("..")).then(|| if path == "." { "" } else { path }.to_owned())
}

/// Lines of shell that download `resource_files`.
pub fn fetch(files: &[At], to: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for file in files {
        let (path, url) = (file.get("file_path"), file.get("blob_source").or(file.get("http_url")));
        let (Some(target), Some(address)) = (path.text(), url.text()) else { continue };
        path.take(to);
        url.take(to);
        lines.push(format!("fetch {} {}", shell::word(target), shell::word(address)));
        lines.extend(chmod(file, to));
    }
    lines.splice(..0, (!lines.is_empty()).then(|| FETCH.to_owned()));
    lines
}

pub fn chmod(file: &At, to: &str) -> Option<String> {
    let path = shell::word(file.get("file_path").text()?);
    Some(format!("chmod {} {path}", shell::word(file.get("file_mode").take(to)?)))
}
