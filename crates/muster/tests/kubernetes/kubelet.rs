//! Plays the kubelet: runs each pod's command as the first process of a pid namespace. An image is this machine's files.

use std::{
    collections::BTreeMap,
    env,
    time::{Duration, Instant},
};

use muster_protocol::boot;
use muster_testkit::{Signal, Value, json, process};

use crate::{clouds::world::World, control_plane::control_plane};

pub const IMAGE: &str = "registry.invalid/tasks:1";

#[derive(Default)]
pub struct Kubelet {
    /// With the time at which each got SIGTERM.
    running: BTreeMap<String, Option<Instant>>,
}

impl Kubelet {
    pub fn sync(&mut self, world: &World, pods_path: &str) {
        let Value::Array(pods) = control_plane().get(pods_path)["items"].take() else { return };
        for pod in pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
            let name = pod["metadata"]["name"].as_str().unwrap();
            let path = format!("{pods_path}/{name}");
            match pod["metadata"]["deletionGracePeriodSeconds"].as_u64() {
                Some(grace) => self.stop(world, name, &path, Duration::from_secs(grace)),
                None if pod["spec"]["containers"][0]["image"] != IMAGE || self.running.contains_key(name) => {}
                None => {
                    start(world, name, &pod["spec"]["containers"][0]);
                    self.running.insert(name.to_owned(), None);
                    control_plane().set_status(&path, json!({"phase": "Running"}));
                }
            }
        }
        let is_gone = |name: &String, _: &mut _| pods.iter().all(|pod| pod["metadata"]["name"] != *name);
        self.running.extract_if(.., is_gone).for_each(|(name, _)| world.vms.end(&name));
    }

    fn stop(&mut self, world: &World, name: &str, path: &str, grace: Duration) {
        let is_runtime = |pid: &u32| process::arguments(*pid).first().is_some_and(|program| program == "unshare");
        let first = world.vms.processes(name).into_iter().filter(is_runtime).flat_map(process::children).next();
        if let (Some(first), Some(told)) = (first, self.running.get_mut(name)) {
            let told = told.get_or_insert_with(|| {
                process::signal(first, Signal::TERM);
                Instant::now()
            });
            if told.elapsed() < grace {
                return;
            }
        }
        world.vms.end(name);
        control_plane().remove_pod(path);
    }
}

fn start(world: &World, name: &str, container: &Value) {
    let expanded = |text: &Value| {
        let parts: Vec<_> = text.as_str().unwrap_or_default().split("$$").collect();
        assert!(!parts.iter().any(|part| part.contains("$(")), "the kubelet might take this for a variable");
        parts.join("$")
    };
    let mut command = world.vms.program(name, "unshare");
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
    command.args(container["command"].as_array().unwrap().iter().map(expanded));
    for variable in container["env"].as_array().unwrap() {
        command.env(variable["name"].as_str().unwrap(), expanded(&variable["value"]));
    }
    // The folder stands for the volume, and has a `muster` unless the image is bare.
    let folder = world.vms.folder(name);
    command.env("PATH", format!("{}:{}", folder.display(), env::var("PATH").unwrap())).env(boot::DATA_DIR, folder);
    world.vms.boot_with(name, command);
}
