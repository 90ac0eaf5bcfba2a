//! The store, on real files, and on a real PostgreSQL.

mod blame;
mod opening;
mod pools;
mod postgres;
mod records;
mod retention;
mod samples;
mod space;
mod usage;
