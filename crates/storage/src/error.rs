//! What went wrong, sorted by what the caller does next. No message holds a request's URL, which may hold a secret.

use std::{error::Error as _, io, time::Duration};

use object_store::client::HttpError;

const EXCERPT_CHARS: usize = 300;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The object or its bucket is not there.
    #[error("{0}")]
    Missing(String),
    /// The credentials, the settings or the request are wrong. A person must act.
    #[error("{0}")]
    Refused(String),
    /// Wait, and try the same again.
    #[error("{0}")]
    Down(String),
    /// The object is no longer as it was seen. Look again.
    #[error("it was changed meanwhile")]
    Changed,
    /// Nothing was written. Get new leave.
    #[error("the leave to write ran out")]
    Late,
    /// This machine's own disk failed.
    #[error("{0}")]
    Disk(String),
}

impl Error {
    pub(crate) fn disk(error: io::Error) -> Self {
        Self::Disk(error.to_string())
    }

    pub(crate) fn missing() -> Self {
        Self::Missing("it does not exist".to_owned())
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        let chain =
            || std::iter::successors(Some(&error as &(dyn std::error::Error + 'static)), |&error| error.source());
        let root = chain().last().map(ToString::to_string).unwrap_or_default();
        if chain().any(|error| error.is::<HttpError>()) {
            return Self::Down(format!("the store does not answer: {}", excerpt(&root)));
        }
        // The library keeps the type of this error to itself.
        let answer = root.strip_prefix("Server returned non-2xx status code: ");
        let Some((status, body)) = answer.and_then(|answer| answer.split_once(':')) else {
            return match &error {
                object_store::Error::Precondition { .. } | object_store::Error::AlreadyExists { .. } => Self::Changed,
                object_store::Error::NotFound { .. } => Self::missing(),
                object_store::Error::InvalidPath { .. } => Self::Refused(format!(
                    "an object's name has a control character, or a part that is empty, `.` or `..`: {}",
                    excerpt(&error.source().map(ToString::to_string).unwrap_or_default())
                )),
                _ if root.starts_with("Server returned error response") => Self::Down(excerpt(&root)),
                _ => Self::Refused(excerpt(&root)),
            };
        };
        let (code, message) = (element(body, "Code"), element(body, "Message"));
        let said = [Some(status), code, message.and_then(|message| message.lines().next())];
        let said = excerpt(&format!("the store says {}", said.into_iter().flatten().collect::<Vec<_>>().join(": ")));
        match (status.get(..3).and_then(|digits| digits.parse().ok()).unwrap_or(0), code.unwrap_or_default()) {
            (_, "NoSuchUpload" | "InvalidPart" | "InvalidBlockList") => Self::Missing(said),
            (404, "" | "NoSuchKey" | "BlobNotFound") => Self::missing(),
            (404, _) => Self::Missing(said),
            (304 | 412 | 416, _) | (409, "ConditionalRequestConflict" | "BlobAlreadyExists") => Self::Changed,
            (501, _) => Self::Refused(said),
            (408 | 429 | 500.., _) | (_, "RequestTimeout" | "OperationAborted") => Self::Down(said),
            (401 | 403, _) => Self::Refused(format!("{said}; check the credentials, and their rights")),
            _ => Self::Refused(said),
        }
    }
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

fn excerpt(text: &str) -> String {
    let text = text.split(" for url (").next().unwrap_or_default();
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(EXCERPT_CHARS).collect()
}

pub(crate) fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Missing(_)) => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) async fn within<T, E: Into<Error>>(
    deadline: Duration,
    call: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T> {
    match tokio::time::timeout(deadline, call).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(Error::Down(format!("the store has not answered for {}s", deadline.as_secs()))),
    }
}
