//! An image's name, `[REGISTRY/]PATH[:TAG][@DIGEST]`, with Docker's defaults filled in.

use std::fmt;

pub const HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub registry: String,
    path: String,
    /// The tag or the digest. A pull without one would fetch every tag.
    pub version: String,
}

impl Reference {
    /// `None` if it has characters that no name has. The daemon judges the rest.
    pub fn parse(image: &str) -> Option<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._/:@+[]".contains(&byte);
        if !image.bytes().all(is_allowed) || image.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return None;
        }
        let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, path) = name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((HUB, name));
        let registry = if registry == "index.docker.io" { HUB } else { registry };
        let path = if registry == HUB && !path.contains('/') { format!("library/{path}") } else { path.to_owned() };
        let version = digest.unwrap_or(tag).to_owned();
        (!version.is_empty()).then(|| Self { registry: registry.to_owned(), path, version })
    }

    /// The same image at `HOST[:PORT][/PREFIX]`.
    pub fn at(&self, mirror: &str) -> Self {
        let (registry, path) = match mirror.split_once('/') {
            Some((host, prefix)) => (host, format!("{prefix}/{}", self.path)),
            None => (mirror, self.path.clone()),
        };
        Self { registry: registry.to_owned(), path, version: self.version.clone() }
    }

    pub fn repository(&self) -> String {
        format!("{}/{}", self.registry, self.path)
    }

    pub fn is_digest(&self) -> bool {
        self.version.contains(':')
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.repository(), if self.is_digest() { '@' } else { ':' }, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_completed_and_moved_to_a_mirror() {
        for (image, whole, mirror, mirrored) in [
            ("alpine", "docker.io/library/alpine:latest", "m.example", "m.example/library/alpine:latest"),
            ("team/app:1.4", "docker.io/team/app:1.4", "m.example/hub", "m.example/hub/team/app:1.4"),
            ("localhost:5000/app", "localhost:5000/app:latest", "localhost", "localhost/app:latest"),
            ("r.example/a:1@sha256:ab", "r.example/a@sha256:ab", "m.example:81", "m.example:81/a@sha256:ab"),
        ] {
            let reference = Reference::parse(image).unwrap();
            assert_eq!([reference.to_string(), reference.at(mirror).to_string()], [whole, mirrored]);
        }
        for nonsense in ["", "a b", "a/../b", "/a", "a:", "a?x=1"] {
            assert_eq!(Reference::parse(nonsense), None, "{nonsense}");
        }
    }
}
