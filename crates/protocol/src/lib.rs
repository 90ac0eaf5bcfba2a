//! The messages between agent and server, and the types of the HTTP API.

pub mod api;
pub mod boot;
pub mod checkpoints;
pub mod exec;
pub mod link;
pub mod web;
pub mod wire;
