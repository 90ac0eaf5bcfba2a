//! Asks Azure whether the things that a pool names exist.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use muster_model::{
    RefusalKind,
    scaling::{CallError, Shape},
};
use reqwest::Method;
use serde_json::Value;

use super::{
    Azure,
    api::{COMPUTE, NETWORK, SKUS},
    machine::{Settings, subscription_of},
};
use crate::{
    backend::invalid,
    clouds::json::{items, text},
};

impl Azure {
    pub(super) fn look_up(&self, shapes: &[Arc<Shape>], deadline: Instant) -> Result<Vec<String>, CallError> {
        let settings = shapes.iter().map(|shape| Settings::of(&self.cloud, shape).map_err(invalid));
        let settings: Vec<_> = settings.collect::<Result<_, _>>()?;
        self.machines(deadline)?;
        let Some(Settings { region, .. }) = settings.first() else { return Ok(Vec::new()) };
        let compute = format!("{}/providers/Microsoft.Compute", subscription_of(&self.cloud).map_err(invalid)?);
        let mut needed = BTreeSet::new();
        for one in &settings {
            needed.insert(("subnet", one.subnet().map_err(invalid)?, NETWORK));
            let image = one.image().map_err(invalid)?;
            let [publisher, offer, sku, version] =
                ["publisher", "offer", "sku", "version"].map(|key| text(&image[key]));
            if !publisher.is_empty() {
                let offers =
                    format!("{compute}/locations/{region}/publishers/{publisher}/artifacttypes/vmimage/offers");
                let version = if version == "latest" { String::new() } else { format!("/{version}") };
                needed.insert(("image", format!("{offers}/{offer}/skus/{sku}/versions{version}"), COMPUTE));
            }
        }
        let mut warnings = Vec::new();
        let skus = self.api.list(&format!("{compute}/skus?{SKUS}&$filter=location eq '{region}'"), deadline);
        if let Some(skus) = unless_forbidden(skus, "`machine_types`", &mut warnings)? {
            for one in &settings {
                warnings.extend(obstacle(one, &skus).map_err(invalid)?);
            }
        }
        for (key, path, version) in needed {
            let found = match self.api.call(Method::GET, &self.api.url(&format!("{path}?{version}")), None, deadline)? {
                Err(failure) if failure.is_missing => Err(invalid(format!("`{key}`: {}", failure.cause))),
                outcome => outcome.map_err(CallError::from),
            };
            unless_forbidden(found, &format!("`{key}`"), &mut warnings)?;
        }
        Ok(warnings)
    }
}

/// A launch needs no right to read these.
fn unless_forbidden<T>(
    result: Result<T, CallError>,
    what: &str,
    warnings: &mut Vec<String>,
) -> Result<Option<T>, CallError> {
    if let Err(CallError::Refused(RefusalKind::Auth, cause)) = &result {
        warnings.push(format!("{what} could not be checked: {cause}"));
        return Ok(None);
    }
    result.map(Some)
}

fn obstacle(Settings { region, zone, machine_type, .. }: &Settings, skus: &[Value]) -> Result<Option<String>, String> {
    let is_named = |sku: &&Value| {
        sku["resourceType"] == "virtualMachines" && text(&sku["name"]).eq_ignore_ascii_case(machine_type)
    };
    let missing = || format!("`machine_types`: the `region` {region} has no size {machine_type:?}");
    let sku = skus.iter().find(is_named).ok_or_else(missing)?;
    let has_zone = |place: &Value| items(&place["zones"]).iter().any(|it| it.as_str() == zone.as_deref());
    let is_barred = |rule: &Value| rule["type"] == "Location" || has_zone(&rule["restrictionInfo"]);
    let place = zone.as_ref().map_or_else(|| region.clone(), |zone| format!("zone {zone} of {region}"));
    Ok(if items(&sku["restrictions"]).iter().any(is_barred) {
        Some(format!("this subscription may not use {machine_type} in {place}"))
    } else if zone.is_some() && !items(&sku["locationInfo"]).iter().any(has_zone) {
        Some(format!("{place} has no size {machine_type}"))
    } else {
        None
    })
}
