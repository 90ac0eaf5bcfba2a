//! Finds an image on the node, or pulls it from its registry or a mirror.

use std::{
    iter,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Engine, Error, credentials,
    engine::{found, one_line},
    http::{Request, escape},
    reference::Reference,
};

/// The daemon gives up on a silent registry much sooner. It says nothing while a layer waits its turn.
const STALL_DEADLINE: Duration = Duration::from_secs(10 * 60);
const PULL_DEADLINE: Duration = Duration::from_secs(4 * 3600);

/// A pull's errors come only as text, and mostly with the status 500. What matches none of these may pass.
const NODE_TROUBLE: [&str; 4] =
    ["no space left on device", "read-only file system", "input/output error", "disk quota exceeded"];
const PASSING: [&str; 5] = ["toomanyrequests", "too many requests", "dial tcp", "timeout", "service unavailable"];
const ABSENT: [&str; 7] = [
    "manifest unknown",
    "name unknown",
    "not found",
    "no matching manifest",
    "no match for platform",
    "cannot be used on this platform",
    "invalid reference format",
];
const DENIED: [&str; 6] = [
    "access denied",
    "denied: ",
    "unauthorized",
    "403 forbidden",
    "no basic auth credentials",
    "authentication required",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// By which the daemon knows it.
    pub name: String,
    /// Empty for root.
    pub user: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PullError {
    /// Every registry has answered, and none gives it.
    #[error("{0}")]
    Missing(String),
    /// Try again later.
    #[error("{0}")]
    Unavailable(String),
    /// The daemon or its disk.
    #[error("{0}")]
    Node(String),
}

impl From<Error> for PullError {
    fn from(error: Error) -> Self {
        Self::Node(error.to_string())
    }
}

impl Engine {
    /// What the node has already. A digest cannot be tagged, so an image with one keeps the name of its mirror.
    pub fn find_image(&self, image: &str, mirrors: &[String]) -> Result<Option<Image>, PullError> {
        let own = parse(image)?;
        let mirrored = mirrors.iter().filter(|_| own.is_digest()).map(|mirror| own.at(mirror).to_string());
        for name in iter::once(image.to_owned()).chain(mirrored) {
            match found(self.json::<Value>(self.request("GET", &format!("/images/{}/json", escape(&name))))) {
                Ok(Some(it)) => {
                    return Ok(Some(Image {
                        name,
                        user: it["Config"]["User"].as_str().unwrap_or_default().to_owned(),
                    }));
                }
                // The pull says what is wrong with a name.
                Ok(None) | Err(Error::Refused { status: 400, .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }

    /// One try at the image's registry, and one at each mirror. It breaks off once `is_wanted` is false.
    pub fn pull(&self, image: &str, mirrors: &[String], is_wanted: &dyn Fn() -> bool) -> Result<Image, PullError> {
        let own = parse(image)?;
        let (mut causes, mut may_pass) = (Vec::new(), false);
        for source in iter::once(own.clone()).chain(mirrors.iter().map(|mirror| own.at(mirror))) {
            let pulled = self.pull_from(&source, is_wanted).and_then(|()| self.name_as(&source, &own)).and_then(|()| {
                self.find_image(image, mirrors)?.ok_or_else(|| PullError::Unavailable("the pull broke off".to_owned()))
            });
            match pulled {
                Ok(image) => return Ok(image),
                Err(PullError::Node(cause)) => return Err(PullError::Node(format!("cannot pull {image:?}: {cause}"))),
                Err(error) => {
                    may_pass |= matches!(error, PullError::Unavailable(_));
                    causes.push(format!("{}: {error}", source.registry));
                }
            }
        }
        let causes = causes.join("; ");
        Err(match may_pass {
            true => PullError::Unavailable(format!("the image {image:?} cannot be pulled now ({causes})")),
            false => PullError::Missing(format!(
                "no registry has the image {image:?} ({causes}); check its name, and the node's `docker login`"
            )),
        })
    }

    fn pull_from(&self, source: &Reference, is_wanted: &dyn Fn() -> bool) -> Result<(), PullError> {
        // A public image needs no login, so a broken one is no reason not to try.
        let (login, login_failure) = match credentials::header(&source.registry) {
            Ok(login) => (login, None),
            Err(cause) => (None, Some(cause)),
        };
        let failed = |message: &str| sort(one_line(message), login_failure.as_deref());
        let path = format!("/images/create?fromImage={}&tag={}", escape(&source.repository()), escape(&source.version));
        let headers = login.map(|login| ("X-Registry-Auth", login)).into_iter().collect();
        let response = match self.send(Request { headers, deadline: STALL_DEADLINE, ..self.request("POST", &path) }) {
            Err(Error::Refused { status: 400, message }) => return Err(PullError::Missing(message)),
            Err(Error::Refused { message, .. }) => return Err(failed(&message)),
            response => response?,
        };
        let give_up_at = Instant::now() + PULL_DEADLINE;
        for line in serde_json::Deserializer::from_reader(response.body).into_iter::<Value>() {
            let line = line.map_err(|_| PullError::Unavailable("the pull stalled".to_owned()))?;
            if let Some(message) = line["errorDetail"]["message"].as_str().or(line["error"].as_str()) {
                return Err(failed(message));
            }
            if !is_wanted() || give_up_at < Instant::now() {
                return Err(PullError::Unavailable("the pull took too long".to_owned()));
            }
        }
        Ok(())
    }

    fn name_as(&self, source: &Reference, own: &Reference) -> Result<(), PullError> {
        if source != own && !own.is_digest() {
            let [from, repository, tag] = [&source.to_string(), &own.repository(), &own.version].map(|it| escape(it));
            found(self.send(self.request("POST", &format!("/images/{from}/tag?repo={repository}&tag={tag}"))))?;
        }
        Ok(())
    }
}

fn parse(image: &str) -> Result<Reference, PullError> {
    let advice = "write [REGISTRY/]NAME[:TAG]";
    Reference::parse(image).ok_or_else(|| PullError::Missing(format!("{image:?} is not an image's name; {advice}")))
}

fn sort(message: String, login_failure: Option<&str>) -> PullError {
    let lower = message.to_lowercase();
    // An address or a name in it can hold any word.
    let words: Vec<_> = lower.split(' ').filter(|word| !word.contains('/') || *word == "input/output").collect();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.join(" ").contains(phrase));
    match login_failure {
        _ if says(&NODE_TROUBLE) => PullError::Node(message),
        _ if says(&PASSING) => PullError::Unavailable(message),
        // That is not the job's mistake.
        Some(failure) if says(&DENIED) => PullError::Unavailable(format!("it needs a login, but {failure}")),
        _ if says(&DENIED) || says(&ABSENT) => PullError::Missing(message),
        _ => PullError::Unavailable(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registrys_own_refusal_fails_a_job() {
        let kind = |message: &str, login_failure| match sort(message.to_owned(), login_failure) {
            PullError::Missing(_) => "missing",
            PullError::Unavailable(_) => "unavailable",
            PullError::Node(_) => "node",
        };
        for (message, expected) in [
            ("manifest for r.example/timeout:1 not found: manifest unknown: manifest unknown", "missing"),
            ("pull access denied for a, repository does not exist or may require 'docker login'", "missing"),
            ("Head \"https://r.example/v2/a/manifests/1\": no basic auth credentials", "missing"),
            ("Get \"https://r.example/v2/\": dial tcp 127.0.0.1:1: connect: permission denied", "unavailable"),
            ("Head \"https://r.example/v2/unauthorized/manifests/1\": EOF", "unavailable"),
            ("toomanyrequests: You have reached your pull rate limit", "unavailable"),
            ("received unexpected HTTP status: 502 Bad Gateway", "unavailable"),
            ("write /var/lib/docker/tmp/GetImageBlob1: no space left on device", "node"),
            ("write /var/lib/docker/tmp/GetImageBlob1: input/output error", "node"),
        ] {
            assert_eq!(kind(message, None), expected, "{message}");
        }
        assert_eq!(kind("unauthorized: authentication required", Some("the helper failed")), "unavailable");
    }
}
