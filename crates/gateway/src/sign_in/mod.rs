//! Who people are: the console's sessions, and the company's identity provider.

mod person_ids;
mod provider;
mod sessions;
mod staff;
mod tokens;

pub use provider::Provider;
pub use sessions::{Login, Session};
pub use staff::{Staff, is_stale};
pub use tokens::ResourceMetadata;
