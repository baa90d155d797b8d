//! What can go wrong with an upstream, what that says about the effect of a call, and how to mend it.

use std::fmt;

use http::StatusCode;
use sayso_core::action::Outcome;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::web::Failure;

pub const METHOD_NOT_FOUND: i64 = -32601;
const INTERNAL_ERROR: i64 = -32603;
const HEADER_MISMATCH: i64 = -32020;
const UNSUPPORTED_VERSION: i64 = -32022;

pub enum Problem {
    Transport(Failure),
    /// With what its body said, if anything.
    Status(StatusCode, String),
    Rpc(RpcError),
    /// Something had to be in place first, so nothing ran.
    Unready(Ailment),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RpcError {
    pub code: i64,
    #[serde(default)]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
}

/// Why an upstream cannot be used, and what its operator can do.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ailment {
    pub why: String,
    pub remedy: String,
}

impl Ailment {
    pub fn new(why: impl ToString, remedy: impl ToString) -> Self {
        Self { why: why.to_string(), remedy: remedy.to_string() }
    }
}

impl Problem {
    pub fn lost(why: impl ToString) -> Self {
        Self::Transport(Failure::Lost(why.to_string()))
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _))
    }

    /// MCP's stateless revision gives these codes before a call runs. An older server may mean anything by them.
    pub fn in_revision(self, is_stateless: bool) -> Self {
        match self {
            Self::Rpc(RpcError { code: HEADER_MISMATCH | UNSUPPORTED_VERSION, .. }) if is_stateless => {
                Ailment::new(&self, "see its own log").into()
            }
            other => other,
        }
    }

    pub fn outcome(self) -> Outcome {
        let why = self.to_string();
        match self {
            Self::Transport(Failure::NeverLeft(_))
            | Self::Unready(_)
            | Self::Rpc(RpcError { code: METHOD_NOT_FOUND, .. }) => Outcome::NoEffect(why),
            // These may come from a proxy that gave up, or from a server that failed after acting.
            Self::Transport(Failure::Lost(_)) | Self::Rpc(RpcError { code: INTERNAL_ERROR, .. }) => Outcome::Lost(why),
            Self::Status(status, _) if status.is_server_error() || matches!(status.as_u16(), 302 | 303 | 408 | 409) => {
                Outcome::Lost(why)
            }
            Self::Status(status, _) if matches!(status.as_u16(), 401 | 403 | 404 | 405 | 413 | 415 | 429) => {
                Outcome::NoEffect(why)
            }
            Self::Status(..) | Self::Rpc(_) => Outcome::Failed(why),
        }
    }

    /// `for_refusal` says how to mend the credential.
    pub fn ailment(self, for_refusal: String) -> Ailment {
        let remedy = match &self {
            Self::Unready(ailment) => return ailment.clone(),
            _ if self.is_refusal() => &for_refusal,
            Self::Transport(Failure::NeverLeft(why)) if why.contains("certificate") => {
                "add its certificate authority to the system's, or name a file of them in SSL_CERT_FILE"
            }
            Self::Transport(Failure::NeverLeft(_)) => "start it, or correct its address",
            Self::Status(status, _) if status.is_redirection() => "write the address that it redirects to",
            Self::Status(StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED, _) => {
                "check the path; an MCP server's often ends in /mcp, and the old SSE transport is not supported"
            }
            _ => "see its own log",
        };
        Ailment::new(&self, remedy)
    }
}

impl From<Ailment> for Problem {
    fn from(ailment: Ailment) -> Self {
        Self::Unready(ailment)
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self::Transport(failure)
    }
}

/// What an upstream said is given whole, so that any secret in it is still recognised before it is cut.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Transport(Failure::NeverLeft(why)) => write!(f, "the upstream could not be reached: {why}"),
            Self::Transport(Failure::Lost(why)) => write!(f, "no answer came from the upstream: {why}"),
            Self::Status(status, _) if status.is_redirection() => {
                write!(f, "the upstream redirected ({status}), which is never followed")
            }
            Self::Status(status, said) if said.is_empty() => write!(f, "the upstream answered {status}"),
            Self::Status(status, said) => write!(f, "the upstream answered {status}: {said}"),
            Self::Rpc(RpcError { code, message, .. }) => write!(f, "the upstream reported error {code}: {message}"),
            Self::Unready(ailment) => f.write_str(&ailment.why),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stateless_server_that_refuses_the_headers_or_the_version_has_run_nothing() {
        for (code, is_stateless, ran_nothing) in
            [(-32020, true, true), (-32022, true, true), (-32020, false, false), (-32000, true, false)]
        {
            let problem = Problem::Rpc(RpcError { code, message: String::new(), data: None });
            assert_eq!(
                matches!(problem.in_revision(is_stateless).outcome(), Outcome::NoEffect(_)),
                ran_nothing,
                "{code}"
            );
        }
    }
}
