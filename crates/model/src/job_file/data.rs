//! `inputs`, `output_to`, `checkpoint_to`, and an `each` that is a prefix.

use std::collections::BTreeMap;

use super::{JobFileError, field::Field};
use crate::{
    JobSpec,
    data::{Input, Location, Scheme, is_one_value},
    template,
    wording::quoted,
};

/// S3 takes keys of 1,024 bytes, and Muster adds the job, the task and a name.
const CHECKPOINT_PREFIX_BYTES: usize = 900;

pub fn inputs(field: &Field) -> Result<BTreeMap<String, String>, JobFileError> {
    let mut inputs = BTreeMap::new();
    for (path, value) in field.pairs()? {
        let url = value.filled_text()?;
        example(url).and_then(|from| Input::new(&path, from)).map_err(|cause| value.error(cause))?;
        if inputs.insert(path.clone(), url.to_owned()).is_some() {
            return Err(value.error(format_args!("{} is repeated", quoted(&path))));
        }
    }
    Ok(inputs)
}

pub fn output_to(field: &Field) -> Result<String, JobFileError> {
    let url = field.filled_text()?;
    example(url).map_err(|cause| field.error(cause))?;
    Ok(url.to_owned())
}

pub fn checkpoint_to(field: &Field) -> Result<Location, JobFileError> {
    if template::placeholders(field.filled_text()?).next().is_some() {
        return Err(field.error("leave out the {{…}}; Muster gives each job and task a folder of its own under it"));
    }
    let prefix = field.parse::<Location>()?.into_prefix();
    if prefix.key().len() > CHECKPOINT_PREFIX_BYTES {
        return Err(field.error(format_args!("it is over {CHECKPOINT_PREFIX_BYTES} bytes long")));
    }
    Ok(prefix)
}

/// `None` for the name of a local file.
pub fn prefix(field: &Field) -> Result<Option<Location>, JobFileError> {
    let url = field.filled_text()?;
    if Scheme::of(url).is_none() {
        return Ok(None);
    }
    match field.parse::<Location>()? {
        prefix if prefix.is_prefix() => Ok(Some(prefix)),
        _ => Err(field.error(format_args!("{} is no prefix; end it in / for one task per object", quoted(url)))),
    }
}

/// What the location could be for some task.
fn example(url: &str) -> Result<Location, String> {
    let filled = template::fill(url, |_| Some(if is_one_value(url) { "s3://x/x" } else { "x" }.to_owned()));
    filled.parse().map_err(|cause: String| cause.replace(&quoted(&filled), &quoted(url)))
}

pub fn warning(spec: &JobSpec, columns: &[String]) -> Option<String> {
    let url = spec.run.output_to.as_ref().filter(|_| spec.indexes.count() > 1)?;
    let is_value = |name: &str| name == template::INDEX || columns.iter().any(|column| column == name);
    let varies = |text: &String| template::placeholders(text).any(|(_, name)| is_value(name));
    (!varies(url) && !spec.run.outputs.iter().any(varies)).then(|| {
        "all tasks have the same output_to, so files of one name replace each other; put {{index}} in it".to_owned()
    })
}
