//! References to images and registries, by the grammar of the OCI distribution.

use crate::wording::quoted;

const LONGEST_NAME: usize = 255;
const LONGEST_TAG: usize = 128;

/// `[REGISTRY/]PATH[:TAG][@DIGEST]`
pub(crate) fn check_reference(reference: &str) -> Result<(), String> {
    flaw(reference).map_or(Ok(()), |flaw| Err(format!("{} is not an image: {flaw}", quoted(reference))))
}

/// `REGISTRY[/PATH]`
pub(crate) fn check_mirror(mirror: &str) -> Result<(), String> {
    let (host, path) = split_off(mirror, '/');
    if names_a_registry(host) && is_host(host) && path.is_none_or(is_path) && mirror.len() <= LONGEST_NAME {
        return Ok(());
    }
    Err(format!("{} is not a registry; write it like backup.example.com:5000, without https://", quoted(mirror)))
}

fn flaw(reference: &str) -> Option<&'static str> {
    if reference.contains("://") {
        return Some("write it without a scheme, like registry.example.com/team/train:1.4");
    }
    if reference.contains("{{") {
        return Some("all tasks of a job have the same image, so {{...}} is not replaced in it");
    }
    let (tagged, digest) = split_off(reference, '@');
    let (host, rest) = match tagged.split_once('/') {
        Some((host, rest)) if names_a_registry(host) => (Some(host), rest),
        _ => (None, tagged),
    };
    let (path, tag) = split_off(rest, ':');
    if !host.is_none_or(is_host) {
        Some("its registry is not HOST or HOST:PORT")
    } else if !is_path(path) || host.map_or(0, str::len) + path.len() > LONGEST_NAME {
        Some("a name has up to 255 lower-case letters and digits, joined by . _ - or /, like team/train:1.4")
    } else if !tag.is_none_or(is_tag) {
        Some("a tag has 1 to 128 letters, digits or any of _.- and does not start with . or -")
    } else if !digest.is_none_or(is_digest) {
        Some("a digest is sha256: and 64 hexadecimal digits")
    } else {
        None
    }
}

fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(head, tail)| (head, Some(tail)))
}

/// Docker takes any other first part for an account on its own hub.
fn names_a_registry(first_part: &str) -> bool {
    first_part == "localhost" || first_part.contains(['.', ':'])
}

fn is_host(text: &str) -> bool {
    let (name, port) = match text.rsplit_once(':') {
        Some((name, port)) if !text.ends_with(']') => (name, Some(port)),
        _ => (text, None),
    };
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let is_name = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => name.split('.').all(is_label),
    };
    is_name && port.is_none_or(|port| !port.starts_with('+') && port.parse::<u16>().is_ok())
}

fn is_path(path: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_joint = |joint: &str| matches!(joint, "." | "_" | "__") || joint.chars().all(|c| c == '-');
    path.split('/')
        .all(|part| part.starts_with(is_plain) && part.ends_with(is_plain) && part.split(is_plain).all(is_joint))
}

fn is_tag(tag: &str) -> bool {
    (1..=LONGEST_TAG).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

fn is_digest(digest: &str) -> bool {
    let Some((algorithm, hex)) = digest.split_once(':') else { return false };
    matches!((algorithm, hex.len()), ("sha256", 64) | ("sha384", 96) | ("sha512", 128))
        && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_follow_dockers_grammar() {
        let pinned = format!("ghcr.io/a/b:1@sha256:{}", "0f".repeat(32));
        for good in ["ubuntu", "a__b/c--d.e:V_1.4-rc", "localhost/a", "127.0.0.1:5000/a:1", "[::1]:5000/a", &pinned] {
            assert_eq!(check_reference(good), Ok(()));
        }
        for (bad, cause) in [
            ("", "lower-case"),
            ("Ubuntu", "lower-case"),
            ("a b", "lower-case"),
            ("a/../b", "lower-case"),
            ("a..b", "lower-case"),
            ("a?tag=b", "lower-case"),
            ("example.com/", "lower-case"),
            ("a:", "a tag"),
            ("a:1:2", "a tag"),
            ("a@sha256:12", "a digest"),
            ("example.com:port/a", "its registry"),
            ("docker://a", "scheme"),
            ("a:{{index}}", "same image"),
        ] {
            assert!(check_reference(bad).unwrap_err().contains(cause), "{bad}");
        }
    }

    #[test]
    fn a_mirror_is_a_registry_and_perhaps_a_path() {
        for good in ["backup.example.com", "localhost:5000", "10.0.0.1:5000/cache/hub"] {
            assert_eq!(check_mirror(good), Ok(()));
        }
        for bad in ["", "backup", "https://backup.example.com", "a.com/B", "a.com:99999"] {
            assert!(check_mirror(bad).is_err(), "{bad}");
        }
    }
}
