//! What a pool would ask of its cloud, for `muster pool apply --dry-run`.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use muster_model::{
    WallTime,
    pool_file::PoolDraft,
    scaling::{ClusterTag, Machine, MachinePhase, ProviderKind, Shape},
};
use muster_protocol::boot;
use muster_providers::{Boot, Site, clouds};
use serde::Serialize;

use crate::failure::{Failure, Result};

#[derive(Serialize)]
pub struct Launch {
    pub shape: String,
    #[serde(flatten)]
    pub request: clouds::Request,
}

/// One for each shape. What only the server knows is a placeholder.
pub fn launches(draft: &PoolDraft) -> Result<Vec<Launch>> {
    let Some(scaling) = &draft.spec.scaling else { return Ok(Vec::new()) };
    let ProviderKind::Cloud(cloud) = &scaling.provider.kind else { return Ok(Vec::new()) };
    let (pool, tag) = (&draft.spec.name, ClusterTag::default());
    let backend = clouds::open(cloud.clone(), &Site { pool: pool.clone(), tag, folder: PathBuf::new() });
    let name = tag.machine_name(pool, 1);
    let variables =
        [(boot::SERVER, "(the server)"), (boot::TOKEN, "(a token)"), (boot::NAME, &name), (boot::POOL, pool)];
    let env = BTreeMap::from(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let boot = Boot { env, user_data: "(the start-up script)".to_owned(), binary: PathBuf::new() };
    let launch = |shape: &Arc<Shape>| {
        let (name, pool, phase) = (name.clone(), pool.clone(), MachinePhase::Launching);
        let machine =
            Machine { name, number: 1, pool, shape: shape.clone(), agent: None, launched: WallTime(0), phase };
        let request = backend.preview(&machine, &boot);
        let request = request.map_err(|cause| Failure::usage(format!("shape {}: {cause}", shape.name)))?;
        Ok(Launch { shape: shape.name.clone(), request })
    };
    scaling.shapes.iter().map(launch).collect()
}
