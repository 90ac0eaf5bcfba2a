//! Finding the server: flags, then the environment, then the saved login.

use std::{
    env, fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use muster_trust::{BadToken, Token};
use serde::{Deserialize, Serialize};

use crate::{
    address::{self, BadAddress},
    write_private,
};

const LOGIN_VERSION: u32 = 1;
/// Far more than a token, and an end to reading a file that is none.
const TOKEN_FILE_BYTES: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// Each as `https://host:port`.
    pub servers: Vec<String>,
    pub token: Token,
}

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("{0} was given a token itself; put that in MUSTER_TOKEN, or in a file that --token-file names")]
    Misplaced(&'static str),
    #[error("{origin}: {cause}")]
    Address { origin: &'static str, cause: BadAddress },
    #[error("{origin}: {cause}")]
    Token { origin: String, cause: BadToken },
    #[error("cannot read the token from {origin}: {cause}")]
    TokenFile { origin: String, cause: io::Error },
    #[error("there is no token for {0}; give --token-file, set MUSTER_TOKEN, or use `muster login`")]
    NoToken(String),
    #[error("there is a token but no server; give --server or set MUSTER_SERVER")]
    NoServer,
    #[error("cannot use the login in {}: {cause}; log in again, or use `muster login --forget`", path.display())]
    DamagedLogin { path: PathBuf, cause: String },
    #[error("{} was saved by a newer Muster; upgrade this one, or use `muster login --forget`", .0.display())]
    NewerLogin(PathBuf),
    #[error("cannot save the login in {}: {cause}", path.display())]
    Save { path: PathBuf, cause: io::Error },
}

/// What the flags and the environment say.
#[derive(Debug, Default)]
pub struct Given {
    pub servers: Option<Vec<String>>,
    pub token: Option<Token>,
}

impl Given {
    pub fn read(server: Option<&str>, token_file: Option<&Path>) -> Result<Self, TargetError> {
        let servers = Self::servers(server)?;
        let token = match token_file {
            Some(path) if is_token(&path.to_string_lossy()) => return Err(TargetError::Misplaced("--token-file")),
            Some(path) => Some(read_token(&path.display().to_string(), fs::File::open(path))?),
            None => variable("MUSTER_TOKEN").map(|text| parse_token("MUSTER_TOKEN", &text)).transpose()?,
        };
        Ok(Self { servers, token })
    }

    pub fn servers(flag: Option<&str>) -> Result<Option<Vec<String>>, TargetError> {
        let addresses = |origin, text: &str| match is_token(text) {
            true => Err(TargetError::Misplaced(origin)),
            false => address::parse_list(text).map_err(|cause| TargetError::Address { origin, cause }),
        };
        match flag {
            Some(text) => addresses("--server", text).map(Some),
            None => variable("MUSTER_SERVER").map(|text| addresses("MUSTER_SERVER", &text)).transpose(),
        }
    }

    /// `None` if nothing names a server. The saved login is read only if it is needed.
    pub fn resolve(
        self,
        saved: impl FnOnce() -> Result<Option<Target>, TargetError>,
    ) -> Result<Option<Target>, TargetError> {
        let target = match (self.servers, self.token) {
            (None, None) => return saved(),
            (Some(servers), Some(token)) => Target { servers, token },
            (None, Some(token)) => Target { servers: saved()?.ok_or(TargetError::NoServer)?.servers, token },
            (Some(servers), None) => match saved()? {
                Some(saved) if servers.iter().all(|server| saved.servers.contains(server)) => {
                    Target { servers, token: saved.token }
                }
                _ => return Err(TargetError::NoToken(servers.join(","))),
            },
        };
        Ok(Some(target))
    }
}

fn variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

fn parse_token(origin: &str, text: &str) -> Result<Token, TargetError> {
    text.parse().map_err(|cause| TargetError::Token { origin: origin.to_owned(), cause })
}

fn is_token(text: &str) -> bool {
    text.parse::<Token>().is_ok()
}

pub fn read_token(origin: &str, input: io::Result<impl Read>) -> Result<Token, TargetError> {
    let mut bytes = Vec::new();
    input
        .and_then(|input| input.take(TOKEN_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|cause| TargetError::TokenFile { origin: origin.to_owned(), cause })?;
    parse_token(origin, &String::from_utf8_lossy(&bytes))
}

#[derive(Serialize, Deserialize)]
struct Login {
    version: u32,
    server: String,
    token: String,
}

impl Target {
    pub fn load(path: &Path) -> Result<Option<Self>, TargetError> {
        let damaged = |cause: &dyn std::error::Error| TargetError::DamagedLogin {
            path: path.to_owned(),
            cause: cause.to_string(),
        };
        let bytes = match fs::read(path) {
            Ok(bytes) => bytes,
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            Err(error) => return Err(damaged(&error)),
        };
        let json: serde_json::Value = serde_json::from_slice(&bytes).map_err(|error| damaged(&error))?;
        if json["version"].as_u64() > Some(LOGIN_VERSION.into()) {
            return Err(TargetError::NewerLogin(path.to_owned()));
        }
        let login: Login = serde_json::from_value(json).map_err(|error| damaged(&error))?;
        Ok(Some(Self {
            servers: address::parse_list(&login.server).map_err(|error| damaged(&error))?,
            token: login.token.parse().map_err(|error: BadToken| damaged(&error))?,
        }))
    }

    pub fn save(&self, path: &Path) -> Result<(), TargetError> {
        if let Err(newer @ TargetError::NewerLogin(_)) = Self::load(path) {
            return Err(newer);
        }
        let login = Login { version: LOGIN_VERSION, server: self.servers.join(","), token: self.token.reveal() };
        serde_json::to_vec_pretty(&login)
            .map_err(io::Error::from)
            .and_then(|bytes| write_private(path, &bytes))
            .map_err(|cause| TargetError::Save { path: path.to_owned(), cause })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use muster_trust::Fingerprint;

    use super::*;

    fn target(servers: &str) -> Target {
        Target { servers: address::parse_list(servers).unwrap(), token: Token::generate(Fingerprint::of(b"authority")) }
    }

    #[test]
    fn a_saved_token_goes_only_to_the_saved_servers() {
        let saved = target("a,b");
        let with =
            |servers| Given { servers: Some(target(servers).servers), token: None }.resolve(|| Ok(Some(saved.clone())));
        assert_eq!(with("b").unwrap().unwrap().token, saved.token);
        assert!(matches!(with("b,c"), Err(TargetError::NoToken(_))));
        assert!(matches!(with("a:1"), Err(TargetError::NoToken(_))));
    }

    #[test]
    fn a_token_alone_needs_a_saved_server() {
        let (given, saved) = (target("a").token, target("b"));
        let alone = || Given { servers: None, token: Some(given.clone()) };
        assert!(matches!(alone().resolve(|| Ok(None)), Err(TargetError::NoServer)));
        let found = alone().resolve(|| Ok(Some(saved.clone()))).unwrap();
        assert_eq!(found, Some(Target { servers: saved.servers, token: given }));
    }

    #[test]
    fn a_damaged_login_does_not_matter_to_one_who_gives_everything() {
        let given = target("a");
        let whole = Given { servers: Some(given.servers.clone()), token: Some(given.token.clone()) };
        assert_eq!(whole.resolve(|| Err(TargetError::NewerLogin("login.json".into()))).unwrap(), Some(given));
    }

    #[test]
    fn a_login_is_private_and_reads_back() {
        let folder = tempfile::tempdir().unwrap();
        let (path, saved) = (folder.path().join("home/login.json"), target("a,b"));
        assert_eq!(Target::load(&path).unwrap(), None);
        saved.save(&path).unwrap();
        assert_eq!(Target::load(&path).unwrap(), Some(saved));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_newer_login_is_refused_untouched() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, r#"{"version": 2}"#).unwrap();
        assert!(matches!(Target::load(file.path()), Err(TargetError::NewerLogin(_))));
        assert!(matches!(target("a").save(file.path()), Err(TargetError::NewerLogin(_))));
        assert_eq!(fs::read_to_string(&file).unwrap(), r#"{"version": 2}"#);
    }
}
