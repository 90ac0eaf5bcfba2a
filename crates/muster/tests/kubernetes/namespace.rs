//! A namespace of one test, with the shipped manifests applied. The provider calls it as their service account, through
//! a proxy that adds the faults.

use std::{
    fs,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use muster_model::cloud::read_document;
use muster_testkit::{Value, json, wait_for};

use crate::{
    clouds::{
        Fake,
        http::{Request, Response, Server},
        world::{Act, Call, World},
    },
    control_plane::{self, MACHINE_TYPES, control_plane, kubeconfig, plain_pod},
    kubelet::{IMAGE, Kubelet},
};

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/kubernetes/muster.yaml");

pub struct Namespace {
    pub name: String,
    pub token: String,
    /// The path of its pods.
    pub pods: String,
    /// Answers for the next listings, from the last, in place of the API server's.
    pub listings: Arc<Mutex<Vec<Response>>>,
    kubeconfig: String,
    kubelet: Option<(Sender<()>, JoinHandle<()>)>,
    _proxy: Server,
}

impl Fake for Namespace {
    const NO_CAPACITY: &str = "0/2 nodes are available";
    const NO_QUOTA: &str = "exceeded quota";

    fn lack() -> Option<&'static str> {
        let can_run = control_plane::is_installed() && muster_testkit::is_root();
        (!can_run).then_some("it needs root, and the Kubernetes that scripts/tools installs")
    }

    fn start(world: &Arc<World>) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test-{}", COUNT.fetch_add(1, Ordering::SeqCst));
        let (token, pods) = (install(&name), format!("/api/v1/namespaces/{name}/pods"));
        wait_for("the role to hold", || control_plane().send(&token, "GET", &pods, "").0 == 200);

        let listings = Arc::<Mutex<Vec<Response>>>::default();
        let (seen, canned) = (world.clone(), listings.clone());
        let proxy = Server::start(move |request| relay(&seen, &canned, request));
        let file = kubeconfig(json!({"server": proxy.url()}), json!({"token": token}));
        let kubeconfig = world.cluster.write("kubeconfig", file);

        let ((stop, stopped), world, path) = (mpsc::channel(), world.clone(), pods.clone());
        let kubelet = thread::spawn(move || {
            let mut kubelet = Kubelet::default();
            while stopped.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                kubelet.sync(&world, &path);
            }
        });
        Self { name, token, pods, listings, kubeconfig, kubelet: Some((stop, kubelet)), _proxy: proxy }
    }

    fn env(&self) -> Vec<(String, String)> {
        vec![("KUBECONFIG".to_owned(), self.kubeconfig.clone())]
    }

    fn provider(&self) -> Value {
        json!({
            "type": "kubernetes",
            "namespace": self.name,
            "image": IMAGE,
            "machine_types": MACHINE_TYPES,
            "pending_timeout": "1s",
        })
    }

    fn machines(&self) -> Vec<String> {
        let pods = control_plane().get(&self.pods);
        pods["items"].as_array().unwrap().iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    /// The role lets the provider make nothing but pods.
    fn litter(&self) -> Vec<String> {
        Vec::new()
    }

    fn add_untagged(&self, name: &str) {
        control_plane().create(&self.pods, plain_pod(name));
    }

    fn take_away(&self, name: &str) {
        control_plane().remove_pod(&format!("{}/{name}", self.pods));
    }

    fn give_notice(&self, _: &World, name: &str) {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        control_plane().create(&format!("{}/{name}/eviction", self.pods), eviction);
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let Some((stop, kubelet)) = self.kubelet.take() else { return };
        drop(stop);
        assert!(kubelet.join().is_ok() || thread::panicking(), "the kubelet has failed");
    }
}

/// Applies the manifests with strict validation, and gives a token of their service account.
fn install(namespace: &str) -> String {
    let plane = control_plane();
    let labels = json!({"pod-security.kubernetes.io/enforce": "baseline"});
    plane.create("/api/v1/namespaces", json!({"metadata": {"name": namespace, "labels": labels}}));
    for document in fs::read_to_string(MANIFESTS).unwrap().split("\n---\n") {
        let object = read_document(document.as_bytes()).unwrap();
        let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap().to_lowercase());
        let root = if version == "v1" { "api" } else { "apis" };
        plane.create(&format!("/{root}/{version}/namespaces/{namespace}/{kind}s"), object);
    }
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/muster/token");
    plane.create(&path, json!({"spec": {}}))["status"]["token"].as_str().unwrap().to_owned()
}

fn relay(world: &World, listings: &Mutex<Vec<Response>>, request: Request) -> Option<Response> {
    let mut body = String::from_utf8(request.body.clone()).unwrap();
    let mut object: Value = serde_json::from_str(&body).unwrap_or_default();
    let last_part = request.target.split('?').next()?.rsplit('/').next()?;
    let act = match (request.method.as_str(), last_part) {
        _ if request.target.contains("dryRun") || object.get("dryRun").is_some() => Act::Obey,
        ("POST", _) => {
            let kind = object["spec"]["nodeSelector"]["node.kubernetes.io/instance-type"].as_str().unwrap_or_default();
            world.decide(Call::launch(object["metadata"]["name"].as_str()?, kind, &body))
        }
        ("GET", "pods") => {
            if let Some(canned) = listings.lock().unwrap().pop() {
                return Some(canned);
            }
            world.decide(Call::list())
        }
        ("DELETE", name) => world.decide(Call::terminate(name)),
        _ => Act::Obey,
    };
    match act {
        Act::Fail => return Some(failure(500, "etcdserver: request timed out")),
        Act::NoQuota => return Some(failure(403, "pods \"any\" is forbidden: exceeded quota: pods")),
        Act::Empty => return Some(Response::new(200, json!({"kind": "PodList", "items": []}))),
        Act::NoCapacity => {
            object["spec"]["nodeSelector"]["no-node-has"] = "this".into();
            body = object.to_string();
        }
        Act::Obey | Act::LoseReply => {}
    }
    let token = request.header("authorization")?.strip_prefix("Bearer ")?;
    let (status, answer) = control_plane().send(token, &request.method, &request.target, &body);
    (act != Act::LoseReply).then(|| Response::new(status, answer))
}

pub fn failure(code: u16, message: &str) -> Response {
    Response::new(code, json!({"kind": "Status", "status": "Failure", "code": code, "message": message}))
}
