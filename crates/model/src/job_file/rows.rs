//! An `each` that is written in the job: a list of lines, or of maps.

use super::{JobFileError, field::Field};
use crate::{
    document::Value,
    each::{LINE, columns},
    limits,
};

/// The columns and the rows.
pub fn read(field: &Field) -> Result<(Vec<String>, Vec<Vec<String>>), JobFileError> {
    let items = field.items();
    let first = items.first().ok_or_else(|| field.error("the list is empty, so the job would have no tasks"))?;
    let keys = first.members().map(|members| members.into_iter().map(|(key, _)| key).collect::<Vec<_>>());
    if let Some(keys) = &keys {
        columns::check(keys).map_err(|cause| first.error(cause))?;
    }
    let rows = items.iter().map(|item| row(item, keys.as_deref())).collect::<Result<_, _>>()?;
    Ok((keys.unwrap_or_else(|| vec![LINE.to_owned()]), rows))
}

fn row(item: &Field, keys: Option<&[String]>) -> Result<Vec<String>, JobFileError> {
    let values = match (keys, item.members()) {
        (None, None) => vec![item.text()?.to_owned()],
        (Some(keys), Some(members)) => {
            let object = members.into_iter().map(|(key, value)| Ok((key, text(&value)?)));
            columns::arrange(keys, object.collect::<Result<_, JobFileError>>()?).map_err(|cause| item.error(cause))?
        }
        _ => return Err(item.error("the list mixes lines and maps; use one or the other")),
    };
    if values.iter().map(String::len).sum::<usize>() as u64 > limits::EACH_ROW.0 {
        let error = item.error(format_args!("the row is longer than the limit of {}", limits::EACH_ROW));
        return Err(JobFileError { too_large: true, ..error });
    }
    Ok(values)
}

pub fn text(value: &Field) -> Result<String, JobFileError> {
    match value.node.value {
        Value::Scalar { .. } => Ok(value.text()?.to_owned()),
        _ => Ok(value.node.to_json_text()),
    }
}
