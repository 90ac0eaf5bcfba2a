//! Lays the pool file's `request` over the body of a launch.

use muster_model::cloud::overlay;
use serde_json::Value;

/// A list in which Muster has one entry of its own.
pub struct List {
    pub pointer: &'static str,
    /// By its position and its fields: whether an entry of the user's is laid over Muster's. The others are added.
    pub amends_own: fn(usize, &Value) -> bool,
}

/// An inner list comes before the one that holds it. No value at a pointer of `fixed` may change.
pub fn lay_over(body: &mut Value, request: &Value, lists: &[List], fixed: &[&str]) -> Result<(), String> {
    if request.is_null() {
        return Ok(());
    }
    let (own, mut request) = (body.clone(), request.clone());
    for List { pointer, amends_own } in lists {
        let (Some(Value::Array(given)), Some(Value::Array(present))) =
            (request.pointer_mut(pointer), own.pointer(pointer))
        else {
            continue;
        };
        let mut merged = present.clone();
        for (position, entry) in given.iter().enumerate() {
            match merged.first_mut() {
                Some(first) if amends_own(position, entry) => overlay(first, entry),
                _ => merged.push(entry.clone()),
            }
        }
        *given = merged;
    }
    overlay(body, &request);
    match fixed.iter().find(|pointer| body.pointer(pointer) != own.pointer(pointer)) {
        Some(pointer) => {
            let field = pointer[1..].replace('/', ".");
            Err(format!(
                "`request` changes {field}, by which Muster starts, finds or deletes the machine; leave it out"
            ))
        }
        None => Ok(()),
    }
}
