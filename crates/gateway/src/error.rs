//! Why the gateway did not do what was asked. A denied action is not an error: it is an action.

use sayso_core::authority::Refusal;
use sayso_core::config::Problem;
use sayso_core::text::list;
use sayso_core::time::Period;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unauthenticated(&'static str),
    /// A token or a sign-in of the identity provider's that does not hold.
    #[error("{0}")]
    NotVouchedFor(String),
    #[error("{0}")]
    Forbidden(String),
    /// Also for what exists but is not the caller's to know of.
    #[error("{0} was not found")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    #[error("the configuration does not fit the tools: {}", list(.0))]
    Configuration(Vec<Problem>),
    #[error("that was asked too often; try again in {0}")]
    TooSoon(Period),
    #[error("{0}")]
    Provider(String),
    #[error("the gateway is too busy; try again shortly")]
    Overloaded,
    #[error("the gateway is shutting down")]
    Stopping,
    #[error(transparent)]
    Store(sayso_store::Error),
    #[error("{0}")]
    Evidence(String),
    #[error("{0}")]
    Internal(String),
}

impl Error {
    pub(crate) fn internal(error: impl ToString) -> Self {
        Self::Internal(error.to_string())
    }

    /// Whether the same thing may well work a moment later.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(
            self,
            Self::Overloaded
                | Self::Stopping
                | Self::Store(sayso_store::Error::Unavailable(_) | sayso_store::Error::Rejected(_))
        )
    }

    pub(crate) fn file(path: &std::path::Path, error: impl std::fmt::Display) -> Self {
        Self::Internal(format!("{}: {error}", path.display()))
    }
}

impl From<sayso_store::Error> for Error {
    fn from(error: sayso_store::Error) -> Self {
        if matches!(error, sayso_store::Error::Overloaded) { Self::Overloaded } else { Self::Store(error) }
    }
}

impl From<sayso_evidence::Fault> for Error {
    fn from(fault: sayso_evidence::Fault) -> Self {
        Self::Evidence(fault.to_string())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Forbidden(refusal.to_string())
    }
}
