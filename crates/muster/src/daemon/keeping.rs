//! The flags that say where a cluster keeps its records and files, and for how long.

use std::{fmt, str::FromStr};

use clap::Args;
use muster_model::data::Location;
use muster_server::Limit;

const UNLIMITED: &str = "unlimited";

#[derive(Args)]
pub struct Places {
    /// The database: postgres://USER@HOST/DATABASE or sqlite:PATH [default: a file in the data folder]
    // As text, since clap would repeat a bad one with its password.
    #[arg(long, env = muster_protocol::boot::DB, hide_env_values = true, value_name = "URL")]
    db: Option<String>,
    /// Keep logs, uploads, outputs and checkpoints under this prefix, such as s3://bucket/muster/ [default: in the data
    /// folder, or in PostgreSQL]
    #[arg(long, value_name = "URL", value_parser = prefix)]
    pub storage: Option<Location>,
}

impl Places {
    pub fn db(&self) -> Option<String> {
        self.db.clone().filter(|url| !url.is_empty())
    }
}

fn prefix(url: &str) -> Result<Location, String> {
    url.parse().map(Location::into_prefix)
}

pub fn limit<T: FromStr<Err: fmt::Display> + Default + PartialEq>(text: &str) -> Result<Limit<T>, String> {
    match text.parse() {
        _ if text == UNLIMITED => Ok(Limit::Unlimited),
        // Elsewhere that often means no limit.
        Ok(limit) if limit == T::default() => {
            Err(format!("that would keep nothing; for no limit, write `{UNLIMITED}`"))
        }
        Ok(limit) => Ok(Limit::Of(limit)),
        Err(error) => Err(format!("{error}; for no limit, write `{UNLIMITED}`")),
    }
}
