//! The gateway's tests, on SQLite, or on PostgreSQL when `SAYSO_POSTGRES` names a server (`scripts/test` does both).

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "tests fail by panicking"
)]

mod advice;
mod agent;
mod apis;
mod apply;
mod approvals;
mod cards;
mod cases;
mod channels;
mod children;
mod cluster;
mod commands;
mod console;
mod doors;
mod erasure;
mod events;
mod evidence;
mod faults;
mod holds;
mod identities;
mod knowledge;
mod memory;
mod metering;
mod model;
mod operations;
mod personal;
mod policy_validation;
mod promises;
mod provenance;
mod questions;
mod races;
mod reference;
mod repeats;
mod replay;
mod replies;
mod retries;
mod routes;
mod scoring;
mod sign_in;
mod support;
mod taint;
mod tasks;
