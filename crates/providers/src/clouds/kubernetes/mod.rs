//! The provider `kubernetes`: a machine is a pod, whose first process is the agent.

mod api;
mod kubeconfig;
mod pod;
mod status;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use muster_model::{
    RefusalKind, Span,
    cloud::Cloud,
    scaling::{CallError, Machine, MachineState, Shape, Sighting},
};
use reqwest::Method;
use serde_json::{Value, json};

use self::api::{Api, Call, Reply};
use super::{
    CloudBackend, Request,
    json::{items, text},
    listing::{self, MOST_PAGES, too_many_pages},
    settings::CLUSTER_TAG,
    trial,
};
use crate::{
    Boot, Site,
    backend::{Backend, invalid, unknown},
};

/// Time for a cluster autoscaler to add a node, with half of the usual `join_timeout` left to pull the image.
const PENDING_TIMEOUT: Span = Span::minutes(5);
const SCHEDULER_PATIENCE: Duration = Duration::from_secs(3);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const PAGE_SIZE: &str = "250";
/// Without it, a misspelled field of `request` is dropped in silence.
const STRICT: (&str, &str) = ("fieldValidation", "Strict");

pub struct Kubernetes {
    api: Api,
    cloud: Cloud,
    site: Site,
}

impl Kubernetes {
    pub fn new(cloud: Cloud, site: Site) -> Self {
        Self { api: Api::new(cloud.clone()), cloud, site }
    }

    fn pending_timeout(&self) -> Span {
        self.cloud.text("pending_timeout").and_then(|time| time.parse().ok()).unwrap_or(PENDING_TIMEOUT)
    }

    fn is_ours(&self, pod: &Value) -> bool {
        pod["metadata"]["labels"][CLUSTER_TAG] == self.site.tag.to_string()
    }

    fn get(&self, name: &str, deadline: Instant) -> Result<Option<Reply>, CallError> {
        let reply = self.api.send(Call { method: Method::GET, pod: Some(name), query: &[], body: None }, deadline)?;
        if reply.is_no_such_pod() { Ok(None) } else { reply.of_kind("Pod").map(Some) }
    }

    fn create(&self, pod: &Value, query: &[(&str, &str)], deadline: Instant) -> Result<Reply, CallError> {
        self.api.send(Call { method: Method::POST, pod: None, query, body: Some(pod) }, deadline)
    }

    fn delete(&self, name: &str, options: &Value, deadline: Instant) -> Result<(), CallError> {
        let call = Call { method: Method::DELETE, pod: Some(name), query: &[], body: Some(options) };
        let reply = self.api.send(call, deadline)?;
        if reply.is_no_such_pod() { Ok(()) } else { reply.of_kind("Pod").map(drop) }
    }

    fn pods(&self, deadline: Instant) -> Result<Vec<Value>, CallError> {
        let selector = format!("{}={}", CLUSTER_TAG, self.site.tag);
        let (mut pods, mut next) = (Vec::new(), String::new());
        for _ in 0..MOST_PAGES {
            let query = [("labelSelector", &*selector), ("limit", PAGE_SIZE), ("continue", &next)];
            let reply = self.api.send(Call { method: Method::GET, pod: None, query: &query, body: None }, deadline)?;
            if reply.status == 410 && !next.is_empty() {
                (pods, next) = (Vec::new(), String::new());
                continue;
            }
            let page = reply.of_kind("PodList")?.body;
            pods.extend_from_slice(items(&page["items"]));
            next = text(&page["metadata"]["continue"]).to_owned();
            if next.is_empty() {
                return Ok(pods);
            }
        }
        Err(too_many_pages())
    }

    /// A launch has worked once its pod has a node. Until then it is repeated, and `why` shows what it waits for.
    fn await_node(&self, name: &str, mut seen: Reply, deadline: Instant) -> Result<(), CallError> {
        let give_up_at = deadline.min(Instant::now() + SCHEDULER_PATIENCE);
        while !status::has_node(&seen.body) {
            if let Some(cause) = status::unschedulable(&seen.body) {
                let created = text(&seen.body["metadata"]["creationTimestamp"]).parse().unwrap_or(seen.time);
                let waited = Duration::try_from(seen.time.duration_since(created)).unwrap_or_default();
                let limit = self.pending_timeout();
                return Err(if waited > Duration::from(limit) {
                    CallError::Refused(RefusalKind::Capacity, format!("no node took the pod within {limit}: {cause}"))
                } else {
                    unknown(format!("the pod waits up to {limit} for a node: {cause}"))
                });
            }
            if give_up_at <= Instant::now() + LOOK_INTERVAL {
                return Err(unknown("the pod waits for the scheduler of Kubernetes"));
            }
            thread::sleep(LOOK_INTERVAL);
            seen = self.get(name, deadline)?.ok_or_else(|| unknown("the pod was deleted before it had a node"))?;
        }
        Ok(())
    }

    /// Makes every call that the provider needs, to no effect.
    fn rehearse(&self, launches: &[Request], deadline: Instant) -> Result<(), CallError> {
        let name = trial::name(&self.site);
        self.pods(deadline)?;
        self.get(&name, deadline)?;
        self.delete(&name, &json!({"dryRun": ["All"]}), deadline)?;
        for launch in launches {
            self.create(&launch.body, &[STRICT, ("dryRun", "All")], deadline)?.of_kind("Pod")?;
        }
        Ok(())
    }
}

impl Backend for Kubernetes {
    fn check(&self, shapes: &[Arc<Shape>], deadline: Instant) -> Result<Vec<String>, String> {
        match self.rehearse(&trial::requests(self, &self.site, shapes)?, deadline) {
            Ok(()) => Ok(shapes.iter().filter_map(|shape| pod::caveat(&self.cloud, shape)).take(1).collect()),
            Err(error) => trial::warning_or_error("a pod cannot be made for now", error),
        }
    }

    fn launch(&self, machine: &Machine, boot: &Boot, deadline: Instant) -> Result<(), CallError> {
        let pod = pod::of(&self.cloud, &self.site, machine, boot).map_err(invalid)?;
        let reply = self.create(&pod, &[STRICT], deadline)?;
        // At full quota a repeated create is forbidden, and no conflict.
        let seen = match reply.status {
            403 | 409 => self.get(&machine.name, deadline)?.ok_or_else(|| reply.failure())?,
            _ => reply.of_kind("Pod")?,
        };
        if !self.is_ours(&seen.body) {
            return Err(invalid(format!("a pod {:?} exists, and is not this cluster's", machine.name)));
        }
        self.await_node(&machine.name, seen, deadline)
    }

    fn list(&self, known: &[Machine], deadline: Instant) -> Result<Vec<Sighting>, CallError> {
        let launching = listing::launching(known);
        let sighting = |pod: &Value| {
            let (name, (state, detail)) = (text(&pod["metadata"]["name"]).to_owned(), status::state(pod));
            let is_open = state == MachineState::Starting && !status::has_node(pod) && launching.contains(&*name);
            Sighting { state: if is_open { MachineState::Unknown } else { state }, name, detail }
        };
        Ok(self.pods(deadline)?.iter().map(sighting).collect())
    }

    fn terminate(&self, machine: &Machine, deadline: Instant) -> Result<(), CallError> {
        let Some(seen) = self.get(&machine.name, deadline)?.filter(|seen| self.is_ours(&seen.body)) else {
            return Ok(());
        };
        // No task is left to save. With no grace at all, the pod would vanish before its processes have.
        let options = json!({"gracePeriodSeconds": 1, "preconditions": {"uid": seen.body["metadata"]["uid"]}});
        self.delete(&machine.name, &options, deadline)
    }
}

impl CloudBackend for Kubernetes {
    fn preview(&self, machine: &Machine, boot: &Boot) -> Result<Request, String> {
        let url = format!("/api/v1/namespaces/{}/pods", self.cloud.text("namespace").unwrap_or("{namespace}"));
        Ok(Request { method: "POST", url, body: pod::of(&self.cloud, &self.site, machine, boot)? })
    }
}
