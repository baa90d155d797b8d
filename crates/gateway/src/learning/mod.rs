//! Learning from what happened: scores, reviews, regression cases, replay and advice. None of it decides a call.

mod advice;
mod cases;
mod judge;
mod replay;
mod review;
mod scoring;
mod trajectory;

pub use advice::{Adoption, AdviceView, adoptions_behind, ruling};
pub use cases::{Rehearsal, WrittenCase};
pub use judge::JudgeSpend;
pub use replay::{Change, Replay, ReplayJob, Shift};
pub use review::{Drift, Drifting, LayerAgreement, Review, RunList, RunView};
pub use scoring::{Run, Unscored};

pub use crate::flows::Finding;
