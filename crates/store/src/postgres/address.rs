//! A `postgres://` URL, with the meaning that PostgreSQL's own clients give it.

use std::{fmt, str::FromStr, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    cause_of,
    tls::{self, Check},
};

/// For each host of the list.
const CONNECT_DEADLINE: Duration = Duration::from_secs(4);
const KEEPALIVE: Duration = Duration::from_secs(60);
const DEFAULT_PORT: u16 = 5432;

/// It shows as its hosts and database, never with its password.
#[derive(Clone)]
pub struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

impl FromStr for Address {
    type Err = String;

    /// No error repeats the URL.
    fn from_str(url: &str) -> Result<Self, String> {
        // Part of the password would be taken for the host, and so be shown and looked up.
        if url.matches('@').count() > 1 {
            return Err("it has more than one @; in a name or a password, write %40".to_owned());
        }
        // The library knows neither the modes that verify, nor the files.
        let after_password = url.find('@').unwrap_or(0);
        let (start, query) = url.split_at(url[after_password..].find('?').map_or(url.len(), |at| after_password + at));
        let (mut mode, mut files, mut others) = ("prefer".to_owned(), tls::Files::default(), Vec::new());
        for pair in query.trim_start_matches('?').split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match name {
                "sslmode" => mode = value,
                "sslrootcert" => files.roots = Some(value),
                "sslcert" => files.certificate = Some(value),
                "sslkey" => files.key = Some(value),
                _ => others.push(pair),
            }
        }
        let plain = if others.is_empty() { start.to_owned() } else { format!("{start}?{}", others.join("&")) };
        let mut config: Config = plain.parse().map_err(|error| cause_of(&error))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err("it names no host; write postgres://USER@HOST/DATABASE".to_owned());
        }
        let unnamed = if files.roots.is_some() { Check::Authority } else { Check::Nothing };
        let (mode, check) = match mode.as_str() {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, unnamed),
            "require" => (SslMode::Require, unnamed),
            "verify-ca" => (SslMode::Require, Check::Authority),
            "verify-full" => (SslMode::Require, Check::AuthorityAndName),
            _ => return Err(format!("sslmode {mode:?} is not disable, prefer, require, verify-ca or verify-full")),
        };
        config.ssl_mode(mode).keepalives_idle(KEEPALIVE).target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_DEADLINE);
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        Ok(Self { config, tls: MakeRustlsConnect::new(tls::config(check, &files)?) })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports();
        let hosts = self.config.get_hosts().iter().enumerate().map(|(place, host)| {
            let port = ports.get(place).or(ports.first()).unwrap_or(&DEFAULT_PORT);
            match host {
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(folder) => format!("{}:{port}", folder.display()),
            }
        });
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "postgres://{}/{database}", hosts.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_holds_the_password() {
        let address: Address = "postgres://ada:hunter2?@a:1,b/jobs?sslmode=require".parse().unwrap();
        assert_eq!(address.to_string(), "postgres://a:1,b:5432/jobs");
        for (rest, cause) in [
            ("a:port/jobs", "port"),
            ("a/jobs?sslmode=maybe", "\"maybe\""),
            ("a/jobs?colour=red", "colour"),
            ("/jobs", "no host"),
            ("hunter2/x@a/jobs", "%40"),
            ("a/jobs?sslmode=verify-full&sslrootcert=/no/such", "/no/such"),
            ("a/jobs?sslcert=/only/one", "sslkey"),
        ] {
            let error = format!("postgres://ada:hunter2@{rest}").parse::<Address>().err().unwrap();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
