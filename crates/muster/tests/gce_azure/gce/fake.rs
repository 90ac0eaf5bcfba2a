//! Compute Engine, with one project.

use muster_testkit::{Value, json};

use crate::{
    clouds::{
        http::Response,
        world::{Act, Call, World},
    },
    description::{Asked, Description, GOOGLE, matches, text},
    desk::{Books, Operation, Platform, SECRET},
};

const ZONE: &str = "europe-west4-a";
const UUID: &str = "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}";

pub struct Gce;

fn steps(asked: &Asked) -> (&str, Vec<&str>) {
    (&asked.method, asked.path.split('/').skip(5).collect())
}

fn ok(body: Value) -> Response {
    Response::new(200, body)
}

fn missing(asked: &Asked) -> Response {
    Gce::error(404, "notFound", &format!("The resource '{}' was not found", asked.path))
}

fn operation(books: &Books, number: usize) -> Value {
    let Operation { launch, act, is_done, .. } = &books.operations[number];
    let mut operation = json!({
        "kind": "compute#operation",
        "name": format!("operation-{number}"),
        "operationType": if launch.is_some() { "insert" } else { "delete" },
        "status": if *is_done { "DONE" } else { "RUNNING" },
    });
    let (status, code, message) = match act {
        Act::NoCapacity if *is_done => (503, "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", Gce::NO_CAPACITY),
        Act::NoQuota if *is_done => (403, "QUOTA_EXCEEDED", Gce::NO_QUOTA),
        _ => return operation,
    };
    operation["httpErrorStatusCode"] = status.into();
    operation["error"] = json!({"errors": [{"code": code, "message": message}]});
    operation
}

/// Only the form `labels.KEY = "VALUE"`.
fn passes(resource: &Value, asked: &Asked) -> bool {
    let (key, value) = asked.query["filter"].strip_prefix("labels.").unwrap().split_once(" = ").unwrap();
    resource["labels"][key] == value.trim_matches('"')
}

fn insert(books: &mut Books, asked: &Asked, zone: &str, act: Act) -> Response {
    let (name, key) = (text(&asked.body["name"]), &asked.query["requestId"]);
    let mut labels = asked.body["labels"].as_object().unwrap().iter();
    let is_label =
        |(key, it): (&String, _)| matches("[a-z][-_a-z0-9]{0,62}=[-_a-z0-9]{0,63}", &format!("{key}={}", text(it)));
    if !matches(UUID, key) || !labels.all(is_label) {
        return Gce::error(400, "invalid", "Invalid value for 'requestId' or 'labels'.");
    }
    if let Some(first) = books.operations.iter().position(|it| it.key == *key) {
        return ok(operation(books, first));
    }
    if books.machines.contains_key(name) {
        return Gce::error(409, "alreadyExists", "The resource already exists");
    }
    let mut instance = asked.body.clone();
    let number = books.begin(name, Some(&asked.body), key, act);
    (instance["id"], instance["status"]) = (number.to_string().into(), "PROVISIONING".into());
    instance["zone"] = format!("https://www.googleapis.com/compute/v1/projects/lab/zones/{zone}").into();
    books.machines.insert(name.to_owned(), instance);
    ok(operation(books, number))
}

fn list(books: &Books, asked: &Asked, act: Act) -> Response {
    let shown = books.machines.values().filter(|it| act != Act::Empty && passes(it, asked)).cloned();
    let (instances, next) = Books::page(shown, asked.query.get("pageToken"));
    let mut page = json!({"kind": "compute#instanceAggregatedList", "items": {
        "zones/asia-east1-a": {"warning": {"code": "NO_RESULTS_ON_PAGE"}},
        format!("zones/{ZONE}"): {"instances": instances},
    }});
    if let Some(next) = next {
        page["nextPageToken"] = next.into();
    }
    ok(page)
}

impl Platform for Gce {
    const NO_CAPACITY: &str = "does not have enough resources";
    const NO_QUOTA: &str = "Quota 'CPUS' exceeded";
    const TAGS: &str = "labels";

    fn description() -> Option<&'static Description> {
        GOOGLE.as_ref()
    }

    fn env(world: &World, url: &str) -> Vec<(String, String)> {
        let path = world.cluster.work().join("google.json");
        if !path.exists() {
            let user = json!({"type": "authorized_user", "client_id": "me", "client_secret": SECRET,
                "refresh_token": "lasting", "token_uri": format!("{url}/token")});
            std::fs::write(&path, user.to_string()).unwrap();
        }
        let file = ("GOOGLE_APPLICATION_CREDENTIALS".into(), path.display().to_string());
        vec![("GCE_METADATA_HOST".into(), url.replace("http://", "")), file]
    }

    fn provider(url: &str) -> Value {
        json!({"type": "gce", "endpoint": url, "project": "lab", "image": "debian-cloud/debian-12",
            "machine_types": ["n2-standard-2", "e2-standard-2"], "zones": [ZONE]})
    }

    fn bare_machine(name: &str) -> Value {
        json!({"name": name, "id": "999", "status": "RUNNING", "zone": format!("projects/lab/zones/{ZONE}")})
    }

    fn error(status: u16, reason: &str, message: &str) -> Response {
        let errors = [json!({"reason": reason, "message": message, "domain": "global"})];
        Response::new(status, json!({"error": {"code": status, "message": message, "errors": errors}}))
    }

    fn throttle() -> Response {
        Self::error(403, "rateLimitExceeded", "Quota exceeded for quota metric 'Queries'")
    }

    fn call_in(asked: &Asked) -> Option<Call> {
        let ((method, steps), body) = (steps(asked), &asked.body);
        match (method, &steps[..]) {
            ("POST", [.., "instances"]) => Some(Call::launch(
                text(&body["name"]),
                text(&body["machineType"]).rsplit('/').next()?,
                &body.to_string(),
            )),
            ("GET", ["aggregated", "instances"]) => Some(Call::list()),
            ("DELETE", [.., "instances", name]) => Some(Call::terminate(name)),
            _ => None,
        }
    }

    fn answer(books: &mut Books, asked: &Asked, act: Act) -> Response {
        let (method, steps) = steps(asked);
        match (method, &steps[..]) {
            ("GET", ["global", "images", "family", "debian-12"] | ["global", "networks", "default"]) => ok(json!({})),
            _ if !asked.path.starts_with("/compute/v1/projects/lab/") => missing(asked),
            ("GET", ["aggregated", "instances"]) => list(books, asked, act),
            ("GET", ["zones", ZONE | "europe-west4-b"]) => ok(json!({})),
            ("GET", ["zones", ZONE, "machineTypes", name]) if name.contains("-standard-") => ok(json!({})),
            ("POST", ["zones", ZONE, "instances"]) => insert(books, asked, ZONE, act),
            ("GET", ["zones", ZONE, "instances", name]) => {
                books.machines.get(*name).cloned().map_or(missing(asked), ok)
            }
            ("DELETE", ["zones", ZONE, "instances", name]) if books.machines.contains_key(*name) => {
                if books.operations.iter().any(|it| it.machine == *name && !it.is_done) {
                    return Self::error(400, "resourceNotReady", "The resource is not ready");
                }
                let number = books.begin(name, None, "", act);
                ok(operation(books, number))
            }
            ("GET", ["zones", ZONE, "operations", name]) => {
                ok(operation(books, name.strip_prefix("operation-").unwrap().parse().unwrap()))
            }
            ("GET", ["zones", ZONE, "operations"]) => {
                let id = asked.query["filter"].strip_prefix("targetId = ").unwrap().trim_matches('"');
                ok(json!({"kind": "compute#operationList", "items": [operation(books, id.parse().unwrap())]}))
            }
            ("GET", ["zones", ZONE, "disks"]) => {
                let disks: Vec<_> = books.parts_in("disks").into_iter().filter(|it| passes(it, asked)).collect();
                ok(json!({"kind": "compute#diskList", "items": disks}))
            }
            ("DELETE", ["zones", ZONE, "disks", name]) => {
                let removed = books.parts.remove(&("disks".to_owned(), (*name).to_owned()));
                removed.map_or(missing(asked), |_| ok(json!({"name": "operation-of-a-disk", "status": "DONE"})))
            }
            _ => missing(asked),
        }
    }

    fn finish(books: &mut Books, world: &World, Operation { machine, launch, act, .. }: &Operation) {
        let launch = launch.as_ref().unwrap();
        let has_failed = matches!(act, Act::NoCapacity | Act::NoQuota);
        if has_failed || launch["disks"][0]["autoDelete"] != true {
            let disk = json!({"name": machine, "labels": launch["disks"][0]["initializeParams"]["labels"]});
            books.parts.insert(("disks".to_owned(), machine.clone()), disk);
        }
        if has_failed {
            books.machines.remove(machine);
        } else {
            books.machines.get_mut(machine).unwrap()["status"] = "RUNNING".into();
            world.vms.boot(machine, &Self::script_of(launch));
        }
    }

    fn script_of(launch: &Value) -> String {
        let mut items = launch["metadata"]["items"].as_array().unwrap().iter();
        text(&items.find(|item| item["key"] == "startup-script").unwrap()["value"]).to_owned()
    }

    fn switch_off(machine: &mut Value) {
        machine["status"] = "TERMINATED".into();
    }

    fn misspellings() -> Vec<(Value, &'static str)> {
        vec![
            (json!({"scheduling": {"automaticRestrat": true}}), "body.scheduling.automaticRestrat is not a field"),
            (json!({"scheduling": {"provisioningModel": "Spot"}}), "provisioningModel cannot be"),
            (json!({"metadata": {"items": [{"key": "a b", "value": ""}]}}), "key cannot be"),
            (json!({"canIpForward": "yes"}), "canIpForward is no boolean"),
        ]
    }

    fn wrong_settings() -> Vec<(Value, &'static str)> {
        let script = json!({"metadata": {"items": [{"key": "startup-script", "value": "true"}]}});
        vec![
            (json!({"project": "other"}), "projects/other"),
            (json!({"zones": ["mars-a"]}), "`zones`: Compute Engine has no"),
            (json!({"image": "debian-cloud/debian-2"}), "`image`: Compute Engine has no"),
            (json!({"network": "lost"}), "`network`: Compute Engine has no"),
            (json!({"tags": {"Team": "a"}}), "lower-case"),
            (json!({"request": script}), "`request` changes metadata"),
            (json!({"request": {"disks": [{"boot": true, "autoDelete": false}]}}), "autoDelete"),
        ]
    }
}
