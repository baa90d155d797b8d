//! Sayso's doors: the command line, REST, MCP and hooks. A door parses, calls one gateway function, and renders.

pub mod agent;
pub mod cli;
pub mod client;
mod demo;
pub mod http;
mod local;
