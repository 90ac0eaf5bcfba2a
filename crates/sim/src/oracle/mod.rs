//! The invariants, held against the [`crate::truth`]. Those of gangs, GPUs, sweeps, the bucket and the cloud are in the
//! modules that play them.

mod records;
mod rest;
mod runs;
