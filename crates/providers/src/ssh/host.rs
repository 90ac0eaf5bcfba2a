//! What is asked of one host, through the system's `ssh`.
//!
//! The login's shell may be of any family, so each script is one line for `sh` without `'`, `!` or `\`. In it `$1` is
//! the pool file's `folder`, and `$2` is this pool's and this host's folder in that, as hosts may share a home.
//!
//! ```text
//! bin/DIGEST                        each agent's program that has been copied
//! TAG-POOL/HOST/muster              a link to the one in use, which keeps that from being pruned
//! TAG-POOL/HOST/NAME.machine        see `warden`
//! ```

use std::{fs::File, process::Command, time::Instant};

use muster_model::{
    quoting,
    scaling::{CallError, Sighting},
};

use super::{Ssh, binary::Binary};
use crate::{
    Boot,
    backend::{invalid, unknown},
    program, quote,
    warden::{ANSWER, Answer},
};

/// `ssh` keeps the first value that it gets, so the pool's options cannot change these.
const FIXED: [&str; 7] = ["-T", "-a", "-x", "-o", "BatchMode=yes", "-o", "RemoteCommand=none"];
const DEFAULTS: [&str; 8] =
    ["-o", "ConnectTimeout=10", "-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=3", "-o", "LogLevel=ERROR"];
/// Begins a script's own answer.
const SAYS: &str = "muster-host ";

const PROBE: &str = r#"[ "$(uname -s)" = Linux ] || { echo "it runs $(uname -s), and an agent needs Linux" >&2; exit 1; };
    umask 077; mkdir -p "$1/bin" || exit;
    [ -w "$1/bin" ] || { echo "cannot write to $1/bin" >&2; exit 1; };
    if [ -x "$1/bin/$3" ]; then say has; else say lacks; fi"#;
const COPY: &str = r#"umask 077; find "$1/bin" -type f -links 1 -ctime +0 -exec rm -f {} +;
    draft=$(mktemp "$1/bin/draft.XXXXXX") || exit;
    if cat > "$draft" && [ $(wc -c < "$draft") -eq "$4" ] && chmod 700 "$draft" && mv -f "$draft" "$1/bin/$3";
    then say done; else rm -f "$draft"; exit 1; fi"#;
const START: &str = r#""$1/bin/$3" --version < /dev/null > /dev/null || { say "unfit $(uname -sm)"; exit; };
    (umask 077; mkdir -p "$2") || exit;
    [ "$1/bin/$3" -ef "$2/muster" ] || ln -f "$1/bin/$3" "$2/muster" || cp -f "$1/bin/$3" "$2/muster" || exit;
    exec "$2/muster" warden start "$2" "$4""#;
const LIST: &str = r#"for machine in "$2"/*.machine; do
    [ -d "$machine" ] && exec "$2/muster" warden list "$2"; done; say empty"#;
const REMOVE: &str = r#"[ -e "$2/muster" ] || [ -d "$2/$3.machine" ] && exec "$2/muster" warden remove "$2" "$3";
    say empty"#;

pub struct Host<'a> {
    pub ssh: &'a Ssh,
    pub name: &'a str,
    pub deadline: Instant,
}

enum Reply {
    Script { word: String, errors: Vec<u8> },
    Warden(Answer),
}

impl Host<'_> {
    /// Whether the host has this program already. It starts nothing.
    pub fn probe(&self, digest: &str) -> Result<bool, String> {
        Ok(matches!(self.ask(PROBE, &[digest], None)?, Reply::Script { word, .. } if word == "has"))
    }

    pub fn copy(&self, binary: &Binary) -> Result<(), String> {
        let copied = self.ask(COPY, &[&binary.digest, &binary.size.to_string()], Some(binary.open()?));
        copied.map(drop).map_err(|cause| format!("cannot copy the agent: {cause}"))
    }

    pub fn start(&self, machine: &str, binary: &Binary, boot: &Boot) -> Result<(), CallError> {
        let env = program::input(&serde_json::to_vec(&boot.env).map_err(unknown)?).map_err(unknown)?;
        match self.ask(START, &[&binary.digest, machine], Some(env)).map_err(unknown)? {
            Reply::Warden(Answer::Done) => Ok(()),
            Reply::Warden(Answer::Invalid(cause)) => Err(invalid(self.says(&cause))),
            Reply::Script { word, errors } => Err(invalid(format!(
                "the agent's program cannot run on host {} ({}): {}; give the pool an `agent` that is built for it",
                self.name,
                quote::line(word.trim_start_matches("unfit")),
                quote::last_lines(&errors),
            ))),
            other => Err(unknown(self.failure(other))),
        }
    }

    pub fn list(&self) -> Result<Vec<Sighting>, String> {
        match self.ask(LIST, &[], None)? {
            Reply::Script { .. } => Ok(Vec::new()),
            Reply::Warden(Answer::Machines(seen)) => Ok(seen.into_iter().map(Sighting::from).collect()),
            other => Err(self.failure(other)),
        }
    }

    pub fn remove(&self, machine: &str) -> Result<(), String> {
        match self.ask(REMOVE, &[machine], None)? {
            Reply::Script { .. } | Reply::Warden(Answer::Done) => Ok(()),
            other => Err(self.failure(other)),
        }
    }

    fn says(&self, words: &str) -> String {
        format!("host {}: {}", self.name, quote::line(words))
    }

    fn failure(&self, reply: Reply) -> String {
        match reply {
            Reply::Warden(Answer::Failed(cause) | Answer::Invalid(cause)) => self.says(&cause),
            _ => self.says("its answer does not fit the question"),
        }
    }

    fn ask(&self, script: &str, arguments: &[&str], input: Option<File>) -> Result<Reply, String> {
        // A `ProxyCommand` in the user's configuration hands the name to a shell.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@:%/".contains(c);
        if self.name.is_empty()
            || self.name.split('@').any(|it| it.starts_with('-'))
            || !self.name.chars().all(is_plain)
        {
            return Err(format!("{:?} is not a host's name; write [USER@]HOST", self.name));
        }
        if self.deadline <= Instant::now() {
            return Err(self.says("the provider's `timeout` ran out before it was asked"));
        }
        let script = format!(r#"say() {{ echo; echo "{SAYS}$1"; }}; {}"#, script.replace('\n', ""));
        let own = format!("{}/{}/{}", self.ssh.folder, self.ssh.site, self.name.replace('/', "+"));
        let words = [script.as_str(), "sh", &self.ssh.folder, &own].into_iter().chain(arguments.iter().copied());
        let words: Vec<_> = words.map(quoting::quoted).collect();

        let mut command = Command::new("ssh");
        command.args(FIXED).args(&self.ssh.options).args(DEFAULTS);
        command.args(["--", self.name, &format!("exec sh -c {}", words.join(" "))]);
        let ran = input.map_or_else(|| File::open("/dev/null"), Ok);
        let ran = ran.and_then(|input| program::run(command, input, self.deadline));
        let ran = ran.map_err(|error| format!("cannot run `ssh` on the server: {error}; install OpenSSH's client"))?;

        // An answer counts even if the connection broke after it, and no exit code stands in for one.
        let output = String::from_utf8_lossy(&ran.stdout);
        let after = |prefix| output.lines().rev().find_map(|line| line.strip_prefix(prefix));
        if let Some(answer) = after(ANSWER).and_then(|json| serde_json::from_str(json).ok()) {
            return Ok(Reply::Warden(answer));
        }
        if let Some(word) = after(SAYS) {
            return Ok(Reply::Script { word: word.to_owned(), errors: ran.stderr });
        }
        let words = quote::last_lines(&ran.stderr);
        Err(match ran.code() {
            Some(0) => self.says(&quote::with_last_lines("its login did not run the command", &ran.stdout)),
            Some(_) if words.contains("Host key verification failed") => {
                format!("{} Connect to it once as the server's user, to check its key", self.says(&words))
            }
            Some(_) if !words.is_empty() => self.says(&words),
            _ => self.says(&format!("ssh {}", ran.failure())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_script_has_what_shells_read_differently() {
        for script in [PROBE, COPY, START, LIST, REMOVE] {
            assert!(!script.contains(['\'', '!', '\\']), "{script}");
        }
    }
}
