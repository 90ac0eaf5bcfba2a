//! The server in this process, reached over real TLS on loopback.

mod access;
mod agent;
mod cluster;
mod files;
mod jobs;
mod links;
mod old_agents;
mod output;
mod pools;
mod revocation;
mod roles;
mod starting;
mod why;
