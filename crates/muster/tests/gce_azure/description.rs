//! A vendor's published description of its API, as a Google discovery document.

use std::{collections::BTreeMap, fs, sync::LazyLock};

use muster_testkit::{Value, installed};
use regex_automata::{meta::Regex, util::syntax};

pub static GOOGLE: LazyLock<Option<Description>> = LazyLock::new(|| {
    let version = fs::read_dir(installed("py/lib")?).ok()?.next()?.ok()?.path();
    let file = version.join("site-packages/googleapiclient/discovery_cache/documents/compute.v1.json");
    Some(Description(serde_json::from_slice(&fs::read(file).ok()?).unwrap()))
});

pub static AZURE: LazyLock<Option<Description>> = LazyLock::new(|| {
    installed("descriptions.done")?;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gce_azure/describe_azure.py");
    let python = installed("py/bin/python")?.display().to_string();
    Some(Description(
        serde_json::from_slice(&std::process::Command::new(python).arg(script).output().ok()?.stdout).unwrap(),
    ))
});

pub struct Description(Value);

/// A request, taken apart.
#[derive(Clone, Debug)]
pub struct Asked {
    pub method: String,
    pub path: String,
    /// With the fields of a form.
    pub query: BTreeMap<String, String>,
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    pub at: std::time::Instant,
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Description {
    /// Gives the method that it is a sound call of.
    pub fn judge(&self, asked: &Asked) -> Result<&Value, String> {
        let path = asked.path.strip_prefix(text(&self.0["basePath"])).ok_or("the path is outside the API")?;
        let pairs = |method: &'_ Value| {
            text(&method["path"]).split('/').map(str::to_owned).zip(path.split('/')).collect::<Vec<_>>()
        };
        let fits = |method: &&Value| {
            method["httpMethod"] == asked.method
                && text(&method["path"]).matches('/').count() == path.matches('/').count()
                && pairs(method).iter().all(|(own, given)| own.starts_with('{') || own == given)
        };
        let methods = fields(&self.0["resources"]).flat_map(|(_, it)| fields(&it["methods"])).map(|(_, it)| it);
        let method = methods.filter(fits).min_by_key(|it| text(&it["path"]).matches('{').count());
        let method = method.ok_or_else(|| format!("there is no method {} {path}", asked.method))?;

        let mut given = asked.query.clone();
        for (own, value) in pairs(method).iter().filter(|(own, _)| own.starts_with('{')) {
            let name = own.trim_matches(['{', '}']);
            given.extend(method["parameters"].get(name).map(|_| (name.to_owned(), (*value).to_owned())));
        }
        for (name, value) in &given {
            let schema = method["parameters"].get(name).or(self.0["parameters"].get(name));
            words(schema.ok_or_else(|| format!("there is no parameter {name}"))?, value, name)?;
        }
        let mut needed = fields(&method["parameters"]).filter(|(_, it)| it["required"] == true);
        if let Some((name, _)) = needed.find(|(name, _)| !given.contains_key(*name)) {
            return Err(format!("the parameter {name} is missing"));
        }
        match method.get("request") {
            Some(schema) => self.hold(schema, &asked.body, "body", Some(&method["id"]))?,
            None if !asked.body.is_null() => return Err("the method takes no body".to_owned()),
            None => {}
        }
        Ok(method)
    }

    pub fn judge_answer(&self, method: &Value, body: &Value) -> Result<(), String> {
        method.get("response").map_or(Ok(()), |schema| self.hold(schema, body, "answer", None))
    }

    /// `sent_to` is the id of the method, for a request.
    fn hold(&self, schema: &Value, value: &Value, place: &str, sent_to: Option<&Value>) -> Result<(), String> {
        if let Some(name) = schema["$ref"].as_str() {
            return self.hold(&self.0["schemas"][name], value, place, sent_to);
        }
        match (schema["type"].as_str().unwrap_or("object"), value) {
            ("any", _) | ("boolean", Value::Bool(_)) | ("number", Value::Number(_)) => Ok(()),
            ("integer", Value::Number(number)) if number.is_i64() => Ok(()),
            ("string", Value::String(given)) => words(schema, given, place),
            ("array", Value::Array(list)) => {
                list.iter().try_for_each(|it| self.hold(&schema["items"], it, place, sent_to))
            }
            ("object", Value::Object(given)) => {
                for (key, value) in given {
                    let place = format!("{place}.{key}");
                    let field = schema["properties"].get(key).or(schema.get("additionalProperties"));
                    let field = field.ok_or_else(|| format!("{place} is not a field"))?;
                    if sent_to.is_some() && field["readOnly"] == true {
                        return Err(format!("{place} is only for output"));
                    }
                    self.hold(field, value, &place, sent_to)?;
                }
                let is_needed = |field: &Value| {
                    let by = field["annotations"]["required"].as_array();
                    sent_to.is_some_and(|id| field["needed"] == true || by.is_some_and(|by| by.contains(id)))
                };
                let missing =
                    fields(&schema["properties"]).find(|(key, it)| is_needed(it) && !given.contains_key(*key));
                missing.map_or(Ok(()), |(key, _)| Err(format!("{place}.{key} is missing")))
            }
            (kind, _) => Err(format!("{place} is no {kind}")),
        }
    }
}

pub fn matches(pattern: &str, given: &str) -> bool {
    let of_bytes = syntax::Config::new().unicode(false).utf8(false);
    Regex::builder().syntax(of_bytes).build(&format!("^(?:{pattern})$")).unwrap().is_match(given)
}

fn words(schema: &Value, given: &str, place: &str) -> Result<(), String> {
    let is_listed = schema["enum"].as_array().is_none_or(|all| all.iter().any(|it| it == given));
    let is_number = !text(&schema["format"]).contains("int") || given.parse::<i128>().is_ok();
    if is_listed && is_number && schema["pattern"].as_str().is_none_or(|pattern| matches(pattern, given)) {
        return Ok(());
    }
    Err(format!("{place} cannot be {given:?}"))
}
