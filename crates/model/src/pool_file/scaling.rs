//! The keys that say how a pool gets its machines.

use std::sync::Arc;

use super::{Given, Neighbours, PoolDraft, Result, above_zero, clouds, nested, provider, within_limit};
use crate::{
    Platform, Size, Span,
    job_file::{field::Field, keys},
    limits,
    scaling::{Money, ProviderKind, Scaling, Shape},
    wording::quoted,
};

/// The name of the one shape that `node` describes.
pub const ONLY_SHAPE: &str = "default";
const NODE_KEYS: &[&str] = &["cpus", "memory", "gpus", "price", "spot", "labels", "options"];
/// What a shape has besides, in `shapes`.
pub const LISTED_KEYS: &[&str] = &["name", "max"];
const IDLE_TIMEOUT: Span = Span::minutes(5);
const JOIN_TIMEOUT: Span = Span::minutes(10);

pub fn read(given: &Given, draft: &mut PoolDraft, neighbours: Neighbours) -> Result<()> {
    let Some(field) = given.get("provider") else { return without_provider(given, draft) };
    let (mut provider, hosts) = provider::read(field, neighbours)?;
    let platform = if let ProviderKind::Cloud(cloud) = &provider.kind { Some(cloud.platform) } else { None };
    let mut shapes = shapes(given, &hosts, platform)?;
    let (min, max) = bounds(given, field, &shapes, hosts.len() as u32)?;
    if let ProviderKind::Cloud(cloud) = &mut provider.kind {
        shapes = clouds::spread(cloud, field, shapes)?;
    }
    let mut agent = None;
    if let Some(field) = given.get("agent") {
        match field.members().as_deref() {
            None => draft.unsent_agent = Some(field.filled_text()?.to_owned()),
            Some([(kind, id)]) if kind == "file" => agent = Some(keys::file_id(id)?),
            Some(_) => return Err(field.error("give a local path, or {file: ID} for a stored upload")),
        }
    }
    draft.spec.scaling = Some(Scaling {
        provider: Arc::new(provider),
        shapes: shapes.into_iter().map(Arc::new).collect(),
        min,
        max,
        idle_timeout: given.get("idle_timeout").map_or(Ok(IDLE_TIMEOUT), Field::parse)?,
        join_timeout: given.get("join_timeout").map_or(Ok(JOIN_TIMEOUT), above_zero)?,
        agent,
    });
    Ok(())
}

fn without_provider(given: &Given, draft: &mut PoolDraft) -> Result<()> {
    if let Some(field) = given.values().filter(|field| field.key != "node").min_by_key(|field| field.node.line) {
        return Err(field.error(
            "only a pool with a `provider` has this key; add one, like `provider: {type: local}`, or remove the key",
        ));
    }
    if let Some(node) = given.get("node") {
        shape(&nested(node, NODE_KEYS)?, None, None)?;
        let warning = "ignored, as the pool has no `provider`; each agent says what its node offers";
        draft.warnings.push(node.error(warning).to_string());
    }
    Ok(())
}

pub fn node_keys(platform: Option<Platform>) -> Vec<&'static str> {
    let is_used = |key: &&str| platform.is_none() || *key != "options";
    NODE_KEYS.iter().copied().filter(is_used).chain(platform.into_iter().flat_map(clouds::shape_keys)).collect()
}

fn shapes(given: &Given, hosts: &[String], platform: Option<Platform>) -> Result<Vec<Shape>> {
    let price = given.get("price").map(Field::parse).transpose()?;
    match given.get("shapes") {
        Some(list) if !hosts.is_empty() => {
            Err(list.error("each host of an ssh pool is a shape of its own; describe them all with `node`"))
        }
        Some(list) if given.contains_key("node") => {
            Err(list.error("`node` is one shape too; keep one of the two keys"))
        }
        Some(list) => listed(list, price, platform),
        None => {
            let node = given.get("node").map_or(Ok(Given::new()), |node| nested(node, &node_keys(platform)))?;
            let node = Shape { name: ONLY_SHAPE.to_owned(), ..shape(&node, price, platform)? };
            if hosts.is_empty() {
                return Ok(vec![node]);
            }
            Ok(hosts.iter().map(|host| Shape { name: host.clone(), max: Some(1), ..node.clone() }).collect())
        }
    }
}

fn listed(list: &Field, price: Option<Money>, platform: Option<Platform>) -> Result<Vec<Shape>> {
    let mut shapes = Vec::<Shape>::new();
    for (position, item) in (1..).zip(within_limit(list, list.items())?) {
        let given = nested(&item, &[&node_keys(platform)[..], LISTED_KEYS].concat())?;
        let name = given.get("name").map_or_else(|| Ok(u32::to_string(&position)), keys::name)?;
        if shapes.iter().any(|earlier| earlier.name == name) {
            return Err(item.error(format_args!("two shapes are named {}; rename one", quoted(&name))));
        }
        shapes.push(Shape { name, max: count(&given, "max")?, ..shape(&given, price, platform)? });
    }
    if shapes.is_empty() {
        return Err(list.error("the list is empty; add a shape, or remove the key"));
    }
    Ok(shapes)
}

fn shape(given: &Given, price: Option<Money>, platform: Option<Platform>) -> Result<Shape> {
    let settings = platform.map(|platform| clouds::settings(platform, given)).transpose()?.unwrap_or_default();
    let mut shape = Shape { price, settings, ..Shape::default() };
    for field in given.values() {
        match field.key {
            "cpus" => shape.cpus = Some(field.parse()?),
            "memory" => shape.memory = Some(memory(field)?),
            "gpus" => shape.gpus = Some(field.whole(0, limits::GPUS_IN_A_NODE)?),
            "price" => shape.price = Some(field.parse()?),
            "spot" => shape.spot = field.boolean()?,
            "labels" => shape.labels = keys::entries(field)?,
            "options" => shape.options = keys::entries(field)?,
            _ => {}
        }
    }
    // An ssh pool keeps a copy for each host.
    let entries = shape.options.iter().chain(&shape.labels);
    if entries.map(|(name, value)| (name.len() + value.len()) as u64).sum::<u64>() > limits::SHAPE_TEXT.0
        && let Some(field) = given.get("options").or(given.get("labels"))
    {
        let limit = limits::SHAPE_TEXT;
        return Err(field.error(format_args!("a shape's options and labels are over the limit of {limit}")));
    }
    Ok(shape)
}

fn memory(field: &Field) -> Result<Size> {
    let size = field.parse()?;
    if size < Size::mib(1) {
        return Err(field.error(format_args!("{size} is too little for a machine; give a unit, like 16GiB")));
    }
    Ok(size)
}

fn count(given: &Given, key: &str) -> Result<Option<u32>> {
    given.get(key).map(|field| field.whole(0, limits::MACHINES_IN_A_POOL)).transpose()
}

fn bounds(given: &Given, provider: &Field, shapes: &[Shape], hosts: u32) -> Result<(u32, u32)> {
    let min = count(given, "min")?;
    let max = count(given, "max")?.or((hosts > 0).then_some(hosts)).or(min).ok_or_else(|| {
        provider.error("the pool has no `max`; add the most machines that it may have, like `max: 10`")
    })?;
    let room = shapes.iter().map(|shape| shape.max).sum::<Option<u32>>().unwrap_or(u32::MAX);
    match (min.unwrap_or(0), given.get("min")) {
        (min, Some(field)) if min > room => {
            Err(field.error(format_args!("{min} is more than the {room} that the hosts or shapes have room for")))
        }
        (min, Some(field)) if min > max => Err(field.error(format_args!("{min} is more than `max`, which is {max}"))),
        (min, _) => Ok((min, max)),
    }
}
