//! The names of a table's columns, which become the names of parameters.

use std::collections::BTreeMap;

use crate::{
    names,
    template::{INDEX, variable_name},
    wording::quoted,
};

const MOST: usize = 1000;

pub fn check(columns: &[String]) -> Result<(), String> {
    if !(1..=MOST).contains(&columns.len()) {
        return Err(format!("there are {} columns, and there must be 1 to {MOST}", columns.len()));
    }
    let mut variables = BTreeMap::new();
    for (number, name) in (1..).zip(columns) {
        if name.is_empty() {
            return Err(format!("column {number} has no name; the first row must name every column"));
        }
        if !names::is_printable(name) || name.contains(['{', '}']) {
            return Err(format!("the column name {} is too long, or has a brace or a control character", quoted(name)));
        }
        if name == INDEX {
            return Err("a column is named \"index\", but {{index}} is the task's own number; rename it".to_owned());
        }
        match variables.insert(variable_name(name), name) {
            None => {}
            Some(other) if other == name => return Err(format!("column {} is repeated; rename one", quoted(name))),
            Some(other) => {
                let (other, variable, name) = (quoted(other), variable_name(name), quoted(name));
                return Err(format!("columns {other} and {name} would both be {variable}; rename one"));
            }
        }
    }
    Ok(())
}

/// An object's values in the order of `columns`, which must be exactly its keys.
pub fn arrange(columns: &[String], object: Vec<(String, String)>) -> Result<Vec<String>, String> {
    const ADVICE: &str = "every row must have the same keys";
    let mut values = vec![None; columns.len()];
    for (position, (key, value)) in object.into_iter().enumerate() {
        let in_place = (columns.get(position) == Some(&key)).then_some(position);
        let Some(column) = in_place.or_else(|| columns.iter().position(|column| *column == key)) else {
            return Err(format!("the key {} is not in the first row; {ADVICE}", quoted(&key)));
        };
        if values[column].replace(value).is_some() {
            return Err(format!("the key {} is repeated", quoted(&key)));
        }
    }
    let missing = |column: &String| format!("the key {} is missing; {ADVICE}", quoted(column));
    values.into_iter().zip(columns).map(|(value, column)| value.ok_or_else(|| missing(column))).collect()
}
