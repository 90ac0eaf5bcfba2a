//! A server's address as people type it.

use std::net::Ipv6Addr;

use reqwest::Url;

pub const DEFAULT_PORT: u16 = 7420;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAddress {
    #[error("the server's address is empty; write it as https://HOST:PORT")]
    Empty,
    #[error("{0:?} is not an https:// address; the server speaks only HTTPS")]
    NotHttps(String),
    #[error("{0:?} is not a server's address; write it as https://HOST:PORT")]
    Malformed(String),
}

/// Reads addresses separated by commas, and gives each as `https://host:port`.
pub fn parse_list(text: &str) -> Result<Vec<String>, BadAddress> {
    let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let servers = entries.map(parse).collect::<Result<Vec<_>, _>>()?;
    if servers.is_empty() { Err(BadAddress::Empty) } else { Ok(servers) }
}

fn parse(text: &str) -> Result<String, BadAddress> {
    let authority = match text.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => rest,
        Some(_) => return Err(BadAddress::NotHttps(text.to_owned())),
        None => text,
    };
    if let Ok(ip) = authority.parse::<Ipv6Addr>() {
        return Ok(format!("https://[{ip}]:{DEFAULT_PORT}"));
    }
    let malformed = || BadAddress::Malformed(text.to_owned());
    // Under `https` a port of 443 would read as no port at all.
    let url = Url::parse(&format!("any://{authority}")).map_err(|_| malformed())?;
    let is_bare = matches!(url.path(), "" | "/") && !authority.contains(['@', '?', '#']) && url.port() != Some(0);
    let host = url.host_str().filter(|_| is_bare).ok_or_else(malformed)?;
    let server = format!("https://{}:{}", host.to_ascii_lowercase(), url.port().unwrap_or(DEFAULT_PORT));
    Url::parse(&server).map(|_| server).map_err(|_| malformed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_and_the_port_may_be_left_out() {
        assert_eq!(
            parse_list("Head, https://10.0.0.1/,head:443,::1,[::1]:80,").unwrap(),
            [
                "https://head:7420",
                "https://10.0.0.1:7420",
                "https://head:443",
                "https://[::1]:7420",
                "https://[::1]:80"
            ]
        );
    }

    #[test]
    fn a_bad_address_names_its_fault() {
        assert_eq!(parse_list(" ,"), Err(BadAddress::Empty));
        assert_eq!(parse_list("a,http://b"), Err(BadAddress::NotHttps("http://b".into())));
        for text in ["https://", "head:port", "head:70000", "head:0", "head/v1", "me@head", "two words", ":7420"] {
            assert_eq!(parse_list(text), Err(BadAddress::Malformed(text.into())));
        }
    }
}
