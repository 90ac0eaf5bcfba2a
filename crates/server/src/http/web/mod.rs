//! What the web pages need: their files, sessions, guards against other sites, and summaries of bounded size.

pub mod attention;
pub mod digest;
pub mod guard;
pub mod pages;
pub mod sessions;
pub mod summaries;
