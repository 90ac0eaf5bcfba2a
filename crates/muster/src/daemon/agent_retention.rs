//! The flags that bound what an agent keeps.

use clap::Parser;
use muster_agent::Retention;
use muster_model::{Size, Span};

use crate::cli::above_zero;

#[derive(Parser)]
#[command(about = None, long_about = None, next_help_heading = "Retention")]
pub struct AgentFlags {
    /// The size of the cache of uploads and pools' files
    #[arg(long, env = "MUSTER_UPLOAD_CACHE", value_name = "SIZE", default_value_t = Retention::DEFAULT.uploads)]
    upload_cache: Size,
    /// The size of the cache of inputs [default: a quarter of the free space]
    #[arg(long, env = "MUSTER_INPUT_CACHE", value_name = "SIZE")]
    input_cache: Option<Size>,
    /// How long the caches keep a file that is not used
    #[arg(long, env = "MUSTER_CACHE_AGE", value_name = "DURATION", value_parser = above_zero::<Span>)]
    #[arg(default_value_t = Retention::DEFAULT.cache_age)]
    cache_age: Span,
    /// How much of its log a detached agent keeps
    #[arg(long, env = "MUSTER_LOG_SIZE", value_name = "SIZE", value_parser = above_zero::<Size>)]
    #[arg(default_value_t = Retention::DEFAULT.log_size)]
    log_size: Size,
    /// How long a detached agent keeps the lines of its log
    #[arg(long, env = "MUSTER_LOG_AGE", value_name = "DURATION", value_parser = above_zero::<Span>)]
    #[arg(default_value_t = Retention::DEFAULT.log_age)]
    log_age: Span,
}

impl From<AgentFlags> for Retention {
    fn from(AgentFlags { upload_cache, input_cache, cache_age, log_size, log_age }: AgentFlags) -> Self {
        Self { uploads: upload_cache, inputs: input_cache, cache_age, log_size, log_age }
    }
}

/// For the local cluster, which has only the variables.
pub fn from_environment() -> Retention {
    AgentFlags::try_parse_from(["muster"]).map_or_else(
        |error| {
            tracing::warn!(
                "the caches keep to their defaults; {}",
                error.to_string().lines().next().unwrap_or_default()
            );
            Retention::DEFAULT
        },
        Retention::from,
    )
}
