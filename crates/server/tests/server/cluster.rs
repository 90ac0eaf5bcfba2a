//! A server on a free port, and calls to it.

use std::{fs, path::PathBuf, time::Duration};

use muster_model::{Size, Span};
use muster_server::{Config, Server};
use muster_trust::Token;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const DEADLINE: Duration = Duration::from_secs(30);

pub struct Cluster {
    pub server: Server,
    pub http: reqwest::Client,
    pub admin: String,
    pub folder: TempDir,
}

pub fn config(folder: &TempDir) -> Config {
    Config {
        data_dir: folder.path().join("data"),
        listen: "127.0.0.1:0".into(),
        advertise: vec!["https://muster.example:7420".into()],
        db: None,
        storage: None,
        retention: Default::default(),
        lost_after: Span::minutes(10),
        output_limit: Size::mib(100),
        upload_limit: Size::mib(1),
        checkpoint_limit: Size::mib(1),
        admin_name: "admin".into(),
        notify: None,
        is_local: false,
        exposure: Default::default(),
    }
}

impl Cluster {
    pub async fn start() -> Self {
        Self::start_in(TempDir::new().unwrap()).await
    }

    /// The threads of a server that was dropped hold its locks for a moment more.
    pub async fn start_in(folder: TempDir) -> Self {
        let server = eventually(async || match Server::start(config(&folder)).await {
            Err(error) if format!("{error:#}").contains("another server") => None,
            started => Some(started.unwrap()),
        })
        .await;
        let admin: Token = fs::read_to_string(folder.path().join("data/admin.token")).unwrap().parse().unwrap();
        let http = muster_trust::https_client(admin.authority()).timeout(DEADLINE).build().unwrap();
        Self { server, http, admin: admin.reveal(), folder }
    }

    pub fn stop(self) -> TempDir {
        self.folder
    }

    pub async fn restart(self) -> Self {
        let folder = self.stop();
        Self::start_in(folder).await
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("data").join(name)
    }

    pub fn files_in(&self, name: &str) -> usize {
        self.path(name).read_dir().unwrap().count()
    }

    pub fn join_token(&self) -> String {
        fs::read_to_string(self.path("join.token")).unwrap().trim().to_owned()
    }

    /// `route` is a method and a path, such as `GET /v1/jobs`.
    pub fn request_as(&self, token: &str, route: &str) -> RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        let url = format!("https://{}{path}", self.server.address());
        self.http.request(method.parse::<Method>().unwrap(), url).bearer_auth(token)
    }

    pub fn request(&self, route: &str) -> RequestBuilder {
        self.request_as(&self.admin, route)
    }

    pub async fn ok(&self, route: &str) -> Value {
        succeeds(self.request(route)).await
    }

    pub async fn submit(&self, job: Value) -> Value {
        succeeds(self.request("POST /v1/jobs").json(&job)).await
    }

    pub async fn token(&self, name: &str, role: &str) -> String {
        let created = succeeds(self.request("POST /v1/tokens").json(&json!({"name": name, "role": role}))).await;
        created["token"].as_str().unwrap().to_owned()
    }
}

pub async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
    (status, serde_json::from_str(&text).unwrap_or(Value::String(text)))
}

pub async fn succeeds(request: RequestBuilder) -> Value {
    let (status, body) = answer(request).await;
    assert!((200..300).contains(&status), "{status}: {body}");
    body
}

/// In the API's one shape, with a message of one line that holds `words`.
pub async fn is_refused(request: RequestBuilder, status: u16, words: &str) {
    let (got, body) = answer(request).await;
    let message = body["message"].as_str().unwrap_or_else(|| panic!("{got}: {body}"));
    assert!(got == status && body["error"].is_string(), "{got}: {body}");
    assert!(message.contains(words) && !message.contains(char::is_control), "{message:?} lacks {words:?}");
}

pub async fn eventually<T>(mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            match check().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    tokio::time::timeout(DEADLINE, polling).await.expect("the condition never held")
}

pub fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}
