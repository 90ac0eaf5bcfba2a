//! `scontrol show hostnames`, by which a script finds its first node.

use anyhow::{Context, Result, bail, ensure};

pub fn main(words: Vec<String>) -> Result<u8> {
    let list = match &Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["show", "hostname" | "hostnames"] => super::variable("SLURM_JOB_NODELIST").context("name a list of hosts")?,
        ["show", "hostname" | "hostnames", list] => (*list).to_owned(),
        ["requeue", ..] => bail!("a job cannot requeue itself; exit with an error, and submit it with --retries"),
        _ => bail!("Muster supplies only `scontrol show hostnames [LIST]`"),
    };
    let lines = String::from_iter(hosts_in(&list)?.iter().map(|host| format!("{host}\n")));
    // A `head` may have seen enough.
    _ = crate::terminal::print(lines);
    Ok(0)
}

pub fn hosts_in(list: &str) -> Result<Vec<&str>> {
    ensure!(!list.contains('['), "{list:?} has a range; name the hosts one by one, as $SLURM_JOB_NODELIST does");
    Ok(list.split([',', ' ', '\n']).filter(|host| !host.is_empty()).collect())
}
