//! Sayso's rules: who may do what, within which limits, and what each state may become.
//!
//! Nothing here does I/O or reads a clock or randomness. Callers pass those in, so the same inputs
//! always give the same decision.

pub mod action;
pub mod advice;
pub mod authority;
pub mod call;
pub mod card;
pub mod cases;
pub mod checks;
pub mod class;
pub mod config;
pub mod hints;
pub mod history;
pub mod host;
pub mod identity;
pub mod ids;
pub mod json;
pub mod metering;
pub mod money;
pub mod openapi;
pub mod permission;
pub mod policy;
pub mod provenance;
pub mod record;
pub mod reply;
pub mod request;
pub mod scoring;
pub mod secrets;
pub mod story;
pub mod subject;
pub mod task;
pub mod text;
pub mod time;
pub mod traceparent;
mod validate;

#[cfg(test)]
mod fixture;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
