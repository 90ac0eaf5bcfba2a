//! At this size the figures mean nothing, but every work must run to its end.

use std::{fs, path::Path, process::Command};

use muster_testkit::require;

#[test]
fn every_work_gives_its_table() {
    let bench = Path::new(env!("CARGO_BIN_EXE_muster-bench"));
    require!(bench.with_file_name("muster").exists(), "it needs `cargo build -p muster`");
    require!(muster_testkit::Postgres::is_installed(), "it needs PostgreSQL, which scripts/tools installs");
    let chart = Path::new(env!("CARGO_TARGET_TMPDIR")).join("chart.svg");

    let mut command = Command::new(bench);
    let output =
        command.args(["--alone", "--rounds", "1", "--divisors", "500", "--chart"]).arg(&chart).output().unwrap();

    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tables = String::from_utf8(output.stdout).unwrap();
    assert_eq!(tables.matches("| At 1/500 |").count(), 12, "{tables}");
    assert!(tables.contains("| Nodes ever judged lost | 0 |"), "{tables}");
    assert!(fs::read_to_string(chart).unwrap().contains(">Muster</text>"));
}
