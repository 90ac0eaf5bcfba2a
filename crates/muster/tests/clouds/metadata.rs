//! The metadata services of EC2, GCE and Azure at one address, as far as notices go.

use std::sync::{Arc, Mutex};

use muster_testkit::json;

use super::http::{Request, Response, Server};

const AZURE_NAME: &str = "this-vm";

pub struct Metadata {
    server: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    has_notice: bool,
    is_broken: bool,
    hangs_once: bool,
    /// Which of EC2's session tokens is good.
    session: u32,
    requests: usize,
    polls: usize,
}

impl Metadata {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let server = Server::start(move |request| {
            if request.target.contains("scheduledevents") && std::mem::take(&mut shared.lock().unwrap().hangs_once) {
                loop {
                    std::thread::park();
                }
            }
            Some(shared.lock().unwrap().answer(&request))
        });
        Self { server, state }
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Machines cannot be told apart here, so it goes to the next that asks, and to no other.
    pub fn give_notice(&self) {
        self.state.lock().unwrap().has_notice = true;
    }

    /// It also forgets EC2's session tokens.
    pub fn set_broken(&self, is_broken: bool) {
        let mut state = self.state.lock().unwrap();
        (state.is_broken, state.session) = (is_broken, state.session + 1);
    }

    /// The next request for Azure's events gets no answer.
    pub fn hang_once(&self) {
        self.state.lock().unwrap().hangs_once = true;
    }

    pub fn requests(&self) -> usize {
        self.state.lock().unwrap().requests
    }

    /// The requests that rightly asked for a notice.
    pub fn polls(&self) -> usize {
        self.state.lock().unwrap().polls
    }
}

impl State {
    fn poll(&mut self) -> bool {
        self.polls += 1;
        std::mem::take(&mut self.has_notice)
    }

    fn answer(&mut self, request: &Request) -> Response {
        self.requests += 1;
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let session = format!("session-{}", self.session);
        let is_for_azure = request.header("metadata") == Some("true") && query.contains("api-version=");
        match (request.method.as_str(), path) {
            _ if self.is_broken => Response::new(500, "TRUE"),
            ("PUT", "/latest/api/token") => match request.header("x-aws-ec2-metadata-token-ttl-seconds") {
                Some(ttl) if ttl.parse().is_ok_and(|ttl: u32| (1..=21_600).contains(&ttl)) => {
                    Response::new(200, session)
                }
                _ => Response::new(400, ""),
            },
            ("GET", "/latest/meta-data/spot/instance-action") => match request.header("x-aws-ec2-metadata-token") {
                token if token != Some(&session) => Response::new(401, ""),
                _ if self.poll() => Response::new(200, json!({"action": "terminate", "time": "2030-01-01T08:22:00Z"})),
                _ => Response::new(404, ""),
            },
            ("GET", "/computeMetadata/v1/instance/preempted") => match request.header("metadata-flavor") {
                Some("Google") => Response::new(200, if self.poll() { "TRUE" } else { "FALSE" }),
                _ => Response::new(403, ""),
            },
            ("GET", "/metadata/instance/compute/name") if is_for_azure && query.contains("format=text") => {
                Response::new(200, AZURE_NAME)
            }
            ("GET", "/metadata/scheduledevents") if is_for_azure => {
                let event = |kind: &str, machine: &str| {
                    json!({"EventId": format!("{kind}-{machine}"), "EventType": kind, "ResourceType": "VirtualMachine",
                        "Resources": [machine], "EventStatus": "Scheduled", "NotBefore": "Tue, 01 Jan 2030 08:22:00 GMT"})
                };
                let mut events = vec![event("Preempt", "neighbour"), event("Freeze", AZURE_NAME)];
                events.extend(self.poll().then(|| event("Preempt", AZURE_NAME)));
                Response::new(200, json!({"DocumentIncarnation": self.polls, "Events": events}))
            }
            _ => Response::new(400, ""),
        }
    }
}
