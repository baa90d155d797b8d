//! The life of tasks, actions and requests. Each step loads rows, asks the core, and writes what it said.

mod attend;
mod cards;
mod collect;
mod converse;
mod decide;
mod execute;
mod explain;
mod lookups;
mod offers;
mod own;
mod permissions;
mod propose;
mod provenance;
mod rehearse;
mod repair;
mod repeats;
mod requests;
mod resolve;
mod retries;
mod symlinks;
mod taint;
mod tasks;

pub use cards::reads_from;
pub use converse::{Replied, Written};
pub use decide::Prepared;
pub use execute::Report;
pub use explain::{Asker, Explanation};
pub use permissions::{NewPermission, PermissionView};
pub use provenance::Mark;
pub use rehearse::Finding;
pub use repeats::{GuardKeys, RepeatGuard};
pub use requests::{Wish, options_of};
pub use resolve::{Answer, Resolution, Status};
