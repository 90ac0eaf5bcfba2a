//! The store, on real files.

mod blame;
mod opening;
mod pools;
mod records;
mod samples;
mod space;
mod usage;
