//! A machine's GPUs, as the stand-in library in `nvml.c` shows them. Their UUIDs are `GPU-0`, `GPU-1` and so on.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use muster_testkit::{Cluster, Launch, tool};

pub const A100: &str = "NVIDIA A100-SXM4-80GB";
pub const LOST: u32 = 15;

pub struct Driver {
    folder: PathBuf,
    cards: Vec<Card>,
}

#[derive(Default)]
pub struct Card {
    pub model: &'static str,
    pub is_unlisted: bool,
    pub status: u32,
    pub busy_percent: u32,
    pub used_mib: u32,
    pub uncorrected_errors: u32,
    pub has_failed_to_remap: bool,
}

impl Driver {
    pub fn new(cluster: &Cluster, models: &[&'static str]) -> Self {
        let folder = cluster.root().join("driver");
        fs::create_dir_all(folder.join("lib")).unwrap();
        fs::write(folder.join("xids"), "").unwrap();
        let driver = Self { folder, cards: models.iter().map(|model| Card { model, ..Card::default() }).collect() };
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gpus/nvml.c");
        let define = format!("-DFOLDER={:?}", driver.folder);
        tool::run(&["cc", "-shared", "-fPIC", &define, "-o", &driver.library(), source.to_str().unwrap()]);
        driver.publish();
        driver
    }

    pub fn file(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    pub fn library(&self) -> String {
        self.file("lib/libnvidia-ml.so.1")
    }

    /// For an agent with CPUs to spare.
    pub fn launch(&self, flags: &[&str]) -> Launch {
        Launch::flags(&[&["--cpus", "16"], flags].concat()).env("LD_LIBRARY_PATH", &self.file("lib"))
    }

    pub fn change(&mut self, number: usize, change: impl FnOnce(&mut Card)) {
        change(&mut self.cards[number]);
        self.publish();
    }

    pub fn report_xid(&self, number: usize, code: u32) {
        let mut file = fs::File::options().append(true).open(self.file("xids")).unwrap();
        file.write_all(format!("{number} {code}\n").as_bytes()).unwrap();
    }

    /// A shell command by which a task has its GPU report an error.
    pub fn xid_command(&self, code: &str) -> String {
        format!("echo ${{CUDA_VISIBLE_DEVICES#GPU-}} {code} >> {}", self.file("xids"))
    }

    fn publish(&self) {
        let line = |(number, card): (usize, &Card)| {
            let Card { model, status, busy_percent, used_mib, uncorrected_errors, .. } = card;
            let failed = u8::from(card.has_failed_to_remap);
            format!("{number} {status} {busy_percent} {used_mib} {uncorrected_errors} {failed} {model}\n")
        };
        let lines: String = self.cards.iter().enumerate().filter(|(_, card)| !card.is_unlisted).map(line).collect();
        fs::write(self.file("gpus.new"), lines).unwrap();
        fs::rename(self.file("gpus.new"), self.file("gpus")).unwrap();
    }
}
