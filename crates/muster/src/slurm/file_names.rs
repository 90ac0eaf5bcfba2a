//! The patterns of `--output`, `--error` and `--input`, and the files that they name.

use std::{
    fs::{self, File, OpenOptions},
    path::Path,
};

use anyhow::{Context, Result};

/// What Slurm puts for `%a` outside an array.
const NO_INDEX: &str = "4294967294";
const WIDEST: usize = 10;

pub struct Names<'a> {
    /// Looks up a `SLURM_*` variable.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub node: &'a str,
}

impl Names<'_> {
    pub fn expand(&self, pattern: &str) -> String {
        if pattern.contains('\\') {
            return pattern.replace('\\', "");
        }
        let (mut name, mut rest) = (String::new(), pattern);
        while let Some((before, after)) = rest.split_once('%') {
            name += before;
            let (digits, tail) = after.split_at(after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len()));
            match tail.chars().next().and_then(|letter| self.value(letter)) {
                Some(value) => {
                    let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
                    let width = if is_number { digits.parse().unwrap_or(0).min(WIDEST) } else { 0 };
                    name += &format!("{value:0>width$}");
                    rest = &tail[1..];
                }
                None => {
                    name.push('%');
                    rest = after;
                }
            }
        }
        name + rest
    }

    fn value(&self, letter: char) -> Option<String> {
        let get = |name: &str| (self.variable)(&format!("SLURM_{name}"));
        match letter {
            '%' => Some("%".to_owned()),
            'A' => get("ARRAY_JOB_ID").or_else(|| get("JOB_ID")),
            'a' => get("ARRAY_TASK_ID").or(Some(NO_INDEX.to_owned())),
            'b' => self.value('a')?.chars().last().map(String::from),
            'J' => Some(get("JOB_ID")? + &get("STEP_ID").map(|step| format!(".{step}")).unwrap_or_default()),
            'j' => get("JOB_ID"),
            'N' => Some(self.node.to_owned()),
            'n' => get("NODEID"),
            'r' => get("RESTART_COUNT").or(Some("0".to_owned())),
            's' => get("STEP_ID").or(Some("batch".to_owned())),
            't' => get("PROCID"),
            'u' => get("JOB_USER").or_else(|| Some(rustix::process::getuid().as_raw().to_string())),
            'x' => get("JOB_NAME"),
            _ => None,
        }
    }
}

/// Every write goes to the end, so several tasks can share one file.
pub fn create(name: &str, keeps_content: bool) -> Result<File> {
    let open = || {
        Path::new(name).parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = OpenOptions::new().create(true).append(true).open(name)?;
        if !keeps_content && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        std::io::Result::Ok(file)
    };
    open().with_context(|| format!("cannot write to {name:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_padded_and_the_unknown_is_left_alone() {
        let variable = |name: &str| match name {
            "SLURM_JOB_ID" => Some("12".to_owned()),
            "SLURM_JOB_NAME" => Some("a%j".to_owned()),
            _ => None,
        };
        let names = Names { variable: &variable, node: "n1" };
        assert_eq!(names.expand("%9x-%4j-%A.%s@%N %% %3q %é%"), "a%j-0012-12.batch@n1 % %3q %é%");
        assert_eq!(names.expand(r"\%j"), "%j");
    }
}
