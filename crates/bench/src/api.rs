//! The server's API, for what is asked too often to start a command each time.

use muster_testkit::{Cluster, PATIENCE, Value};
use muster_trust::{Token, https_client};
use reqwest::{Client, Method};
use tokio::runtime::{Builder, Runtime};

pub struct Api {
    runtime: Runtime,
    http: Client,
    url: String,
    token: Token,
}

impl Api {
    pub fn of(cluster: &Cluster) -> Self {
        let token: Token = cluster.token("admin").parse().expect("the server's token is valid");
        let http = https_client(token.authority()).timeout(PATIENCE).build().expect("TLS can be set up");
        let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime can be started");
        Self { runtime, http, url: cluster.url(), token }
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> reqwest::Result<Value> {
        let mut request = self.http.request(method, format!("{}/v1{path}", self.url)).bearer_auth(self.token.reveal());
        if let Some(body) = body {
            request = request.json(body);
        }
        request.send().await?.error_for_status()?.json().await
    }

    pub fn answers(&self, path: &str) -> bool {
        self.runtime.block_on(self.call(Method::GET, path, None)).is_ok()
    }

    pub fn get(&self, path: &str) -> Value {
        self.runtime.block_on(self.call(Method::GET, path, None)).expect("the server answers")
    }

    /// All at once, as a page does.
    pub fn get_all(&self, paths: &[&str]) {
        let calls = paths.iter().map(|path| self.call(Method::GET, path, None));
        self.runtime.block_on(futures_util::future::try_join_all(calls)).expect("the server answers");
    }

    pub fn post(&self, path: &str, body: Option<&Value>) {
        self.runtime.block_on(self.call(Method::POST, path, body)).expect("the server answers");
    }

    /// How many `jobs` or `nodes` are in this state.
    pub fn count(&self, things: &str, state: &str) -> u32 {
        self.get("/status")[things][state].as_u64().unwrap_or(0) as u32
    }

    /// Of the first job, as the store has them.
    pub fn succeeded(&self) -> u32 {
        let tasks = &self.get("/jobs/1")["tasks"];
        assert_eq!(tasks["failed"], 0);
        tasks["succeeded"].as_u64().expect("a job has counts") as u32
    }
}
