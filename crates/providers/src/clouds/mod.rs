//! The platforms that rent out machines. Each is behind a cargo feature of its name.

#![cfg_attr(
    not(all(feature = "azure", feature = "ec2", feature = "gce", feature = "kubernetes")),
    allow(dead_code, reason = "no platform uses all that they share")
)]

#[cfg(feature = "azure")]
mod azure;
#[cfg(any(feature = "azure", feature = "gce"))]
mod bearer;
#[cfg(feature = "ec2")]
mod ec2;
mod failure;
#[cfg(feature = "gce")]
mod gce;
mod json;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod listing;
mod passthrough;
mod settings;
mod trial;
#[cfg(any(feature = "azure", feature = "ec2", feature = "gce", feature = "kubernetes"))]
mod web;

use std::{sync::Arc, time::Instant};

use muster_model::{
    Platform,
    cloud::Cloud,
    scaling::{CallError, Machine, Shape, Sighting},
};
use serde::Serialize;

use crate::{
    Boot, Site,
    backend::{Backend, invalid},
};

/// What a launch would send.
#[derive(Clone, Debug, Serialize)]
pub struct Request {
    pub method: &'static str,
    pub url: String,
    pub body: serde_json::Value,
}

pub trait CloudBackend: Backend {
    /// Reads no credential and sends nothing. An error names the key of the pool file that is wrong.
    fn preview(&self, machine: &Machine, boot: &Boot) -> Result<Request, String>;
}

/// Does no I/O: credentials are looked for at the first call.
pub fn open(cloud: Cloud, site: &Site) -> Arc<dyn CloudBackend> {
    match (cloud.platform, cloud, site.clone()) {
        #[cfg(feature = "azure")]
        (Platform::Azure, cloud, site) => Arc::new(azure::Azure::new(cloud, site)),
        #[cfg(feature = "ec2")]
        (Platform::Ec2, cloud, site) => Arc::new(ec2::Ec2::new(cloud, site)),
        #[cfg(feature = "gce")]
        (Platform::Gce, cloud, site) => Arc::new(gce::Gce::new(cloud, site)),
        #[cfg(feature = "kubernetes")]
        (Platform::Kubernetes, cloud, site) => Arc::new(kubernetes::Kubernetes::new(cloud, site)),
        #[allow(unreachable_patterns, reason = "a build may have every platform")]
        (platform, ..) => Arc::new(LeftOut(platform)),
    }
}

struct LeftOut(Platform);

impl LeftOut {
    fn cause(&self) -> String {
        format!("this build of Muster leaves out the provider; build it with the cargo feature `{}`", self.0)
    }
}

impl Backend for LeftOut {
    fn check(&self, _: &[Arc<Shape>], _: Instant) -> Result<Vec<String>, String> {
        Err(self.cause())
    }

    fn launch(&self, _: &Machine, _: &Boot, _: Instant) -> Result<(), CallError> {
        Err(invalid(self.cause()))
    }

    fn list(&self, _: &[Machine], _: Instant) -> Result<Vec<Sighting>, CallError> {
        Err(invalid(self.cause()))
    }

    fn terminate(&self, _: &Machine, _: Instant) -> Result<(), CallError> {
        Err(invalid(self.cause()))
    }
}

impl CloudBackend for LeftOut {
    fn preview(&self, _: &Machine, _: &Boot) -> Result<Request, String> {
        Err(self.cause())
    }
}
