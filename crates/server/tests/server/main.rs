//! The server in this process, reached over real TLS on loopback.

mod access;
mod agent;
mod cluster;
mod files;
mod jobs;
mod links;
mod output;
mod pools;
mod starting;
mod why;
