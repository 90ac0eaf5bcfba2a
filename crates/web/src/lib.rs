//! The web pages: ES modules and style sheets that the browser runs as they are, on top of the API under `/v1/`.

/// Only our own files, and no string may become markup or code.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

pub struct Asset {
    /// Its path under `assets/`.
    pub name: &'static str,
    pub text: &'static str,
}

impl Asset {
    pub fn media_type(&self) -> &'static str {
        match self.name.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        }
    }
}

macro_rules! embed {
    ($name:literal) => {
        Asset { name: $name, text: include_str!(concat!("../assets/", $name)) }
    };
}

/// The one document.
pub static SHELL: Asset = embed!("index.html");

static ASSETS: &[Asset] = &[
    embed!("api.js"),
    embed!("app.js"),
    embed!("dom.js"),
    embed!("early.js"),
    embed!("format.js"),
    embed!("graphics.css"),
    embed!("icon.svg"),
    embed!("layout.css"),
    embed!("pages/events.js"),
    embed!("pages/job.js"),
    embed!("pages/jobs.js"),
    embed!("pages/login.js"),
    embed!("pages/node.js"),
    embed!("pages/nodes.js"),
    embed!("pages/overview.js"),
    embed!("pages/pool.js"),
    embed!("pages/task.js"),
    embed!("parts/actions.js"),
    embed!("parts/attention.js"),
    embed!("parts/cells.js"),
    embed!("parts/chart.js"),
    embed!("parts/digest.js"),
    embed!("parts/event-list.js"),
    embed!("parts/header.js"),
    embed!("parts/job-table.js"),
    embed!("parts/log.js"),
    embed!("parts/node-grid.js"),
    embed!("parts/series.js"),
    embed!("parts/states.js"),
    embed!("parts/sweep.js"),
    embed!("parts/task-map.js"),
    embed!("parts/timeline.js"),
    embed!("parts/why.js"),
    embed!("parts/widgets.js"),
    embed!("shell.js"),
    embed!("theme.css"),
];

pub fn asset(name: &str) -> Option<&'static Asset> {
    ASSETS.iter().find(|asset| asset.name == name)
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    #[test]
    fn every_file_is_embedded() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("assets");
        let files = ["", "pages", "parts"].into_iter().flat_map(|folder| fs::read_dir(root.join(folder)).unwrap());
        for file in files.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
            let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
            assert!(name == SHELL.name || asset(name).is_some(), "{name} is not in ASSETS");
        }
    }
}
