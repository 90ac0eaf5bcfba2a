//! A failure that Google or Azure has reported, of a call or of the operation that it began.

use muster_model::{RefusalKind, scaling::CallError};

pub struct Failure {
    /// `None` if the same call may yet work.
    pub kind: Option<RefusalKind>,
    pub cause: String,
    /// The platform itself says so: a proxy's 404 says nothing of the resource.
    pub is_missing: bool,
    /// What was to be created is there already.
    pub is_taken: bool,
    /// Another operation on the resource must end first.
    pub is_busy: bool,
}

/// Of a call that the platform has answered.
pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    /// A launch that has failed stays so, however often it is repeated. So what could pass needs another machine.
    pub fn for_good(self) -> CallError {
        let kind = self.kind.filter(|kind| *kind != RefusalKind::Throttled);
        CallError::Refused(kind.unwrap_or(RefusalKind::Capacity), self.cause)
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        match failure.kind {
            Some(kind) => Self::Refused(kind, failure.cause),
            None => Self::Unknown(failure.cause),
        }
    }
}

/// An error's codes, in lower case.
pub struct Codes(pub Vec<String>);

impl Codes {
    pub fn have(&self, parts: &[&str]) -> bool {
        self.0.iter().any(|code| parts.iter().any(|part| code.contains(part)))
    }
}
