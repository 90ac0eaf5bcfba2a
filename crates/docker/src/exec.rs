//! A further process in a running container.

use std::{
    io::{self, BufReader},
    os::unix::net::UnixStream,
};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Engine, Error,
    engine::found,
    http::{Request, escape},
};

/// On a terminal these cannot be turned off. Docker's own would hold back every Ctrl-P.
const DETACH_KEYS: &str = "ctrl-^,ctrl-_,ctrl-@,ctrl-_,ctrl-^";

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ExecState {
    #[serde(rename = "ContainerID")]
    pub container: String,
    /// Of the daemon's namespace, and 0 until it has started.
    pub pid: i32,
    pub running: bool,
    pub exit_code: Option<i64>,
}

impl Engine {
    pub fn has_file(&self, container: &str, path: &str) -> Result<bool, Error> {
        let path = format!("/containers/{container}/archive?path={}", escape(path));
        Ok(found(self.send(self.request("HEAD", &path)))?.is_some())
    }

    /// Starts it with the container's user, folder and variables, and these. Gives its id and its connection, whose
    /// output is [`crate::Frames`] unless it has a terminal. To shut the writing half ends its input.
    pub fn exec(
        &self,
        container: &str,
        argv: &[String],
        variables: &[String],
        has_terminal: bool,
    ) -> Result<(String, BufReader<UnixStream>), Error> {
        let config = json!({
            "Cmd": argv,
            "Env": variables,
            "Tty": has_terminal,
            "AttachStdin": true,
            "AttachStdout": true,
            "AttachStderr": true,
            "DetachKeys": DETACH_KEYS,
        });
        let created: Value = self.json(self.post(&format!("/containers/{container}/exec"), &config))?;
        let id = created["Id"].as_str().ok_or_else(|| self.away(io::Error::other("it gave no id")))?;
        let stream = self.send(self.post(&format!("/exec/{id}/start"), &json!({"Tty": has_terminal})))?.body;
        let socket = stream.get_ref();
        socket.set_read_timeout(None).and(socket.set_write_timeout(None)).map_err(|error| self.away(error))?;
        Ok((id.to_owned(), stream))
    }

    /// `None` once its container is gone.
    pub fn exec_state(&self, id: &str) -> Result<Option<ExecState>, Error> {
        found(self.json(self.request("GET", &format!("/exec/{id}/json"))))
    }

    pub fn resize_exec(&self, id: &str, rows: u16, columns: u16) -> Result<(), Error> {
        self.send(self.request("POST", &format!("/exec/{id}/resize?h={rows}&w={columns}"))).map(drop)
    }

    fn post(&self, path: &str, body: &Value) -> Request<'static> {
        let headers = vec![("Content-Type", "application/json".to_owned())];
        Request { headers, body: body.to_string().into_bytes(), ..self.request("POST", path) }
    }
}
