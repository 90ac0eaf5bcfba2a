//! A container's life, and the streams that tell of it.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read},
    os::unix::net::UnixStream,
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Engine, Error,
    engine::found,
    http::{Request, escape},
};

/// A busy daemon takes its time over a container's file system.
const SLOW_DEADLINE: Duration = Duration::from_secs(120);
const MOST_LOG_BYTES: usize = 64 << 10;
const FRAME_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct State {
    pub running: bool,
    pub pid: i32,
    pub exit_code: i64,
    #[serde(rename = "OOMKilled")]
    pub out_of_memory: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listed {
    pub id: String,
    #[serde(rename = "ImageID")]
    pub image: String,
    pub labels: BTreeMap<String, String>,
    /// Each begins with `/`.
    pub names: Vec<String>,
    /// Such as `created`, `running` or `exited`.
    pub state: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The daemon has sent it this signal, for a client or because it is stopping.
    Signalled(i64),
    OutOfMemory,
    Died(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub cpu_us: u64,
    /// Without the file cache that the kernel can take back.
    pub memory_bytes: u64,
}

impl Engine {
    /// Gives the container's id. Without a name, the daemon makes one up.
    pub fn create(&self, name: &str, config: &Value) -> Result<String, Error> {
        let created: Value = self.json(Request {
            headers: vec![("Content-Type", "application/json".to_owned())],
            body: config.to_string().into_bytes(),
            deadline: SLOW_DEADLINE,
            ..self.request("POST", &format!("/containers/create?name={}", escape(name)))
        })?;
        created["Id"].as_str().map(str::to_owned).ok_or_else(|| self.away(io::Error::other("it gave no id")))
    }

    /// Unpacks a tar archive, which is as long as its limit, into the container's root.
    pub fn unpack(&self, id: &str, archive: io::Take<impl Read>) -> Result<(), Error> {
        let request = self.request("PUT", &format!("/containers/{id}/archive?path=/"));
        let headers = vec![("Content-Type", "application/x-tar".to_owned())];
        self.send_with(Request { headers, deadline: SLOW_DEADLINE, ..request }, archive).map(drop)
    }

    /// The end of what Docker has logged of both streams.
    pub fn last_lines(&self, id: &str, count: u32) -> Result<Vec<u8>, Error> {
        let path = format!("/containers/{id}/logs?stdout=1&stderr=1&tail={count}");
        let stream = self.send(self.request("GET", &path))?.body;
        let (mut frames, mut text) = (Frames::new(stream), Vec::new());
        while text.len() < MOST_LOG_BYTES
            && frames.read(|_, bytes| text.extend_from_slice(bytes)).map_err(|error| self.away(error))?
        {}
        Ok(text)
    }

    pub fn start(&self, id: &str) -> Result<(), Error> {
        self.slowly("POST", &format!("/containers/{id}/start"))
    }

    /// For a container that ends soon.
    pub fn wait(&self, id: &str) -> Result<(), Error> {
        let request = self.request("POST", &format!("/containers/{id}/wait"));
        self.json::<Value>(Request { deadline: SLOW_DEADLINE, ..request }).map(drop)
    }

    /// `None` if there is no such container.
    pub fn state(&self, id: &str) -> Result<Option<State>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Inspected {
            state: State,
        }
        Ok(found(self.json::<Inspected>(self.request("GET", &format!("/containers/{id}/json"))))?.map(|it| it.state))
    }

    /// False if it does not run.
    pub fn signal(&self, id: &str, signal: i32) -> Result<bool, Error> {
        match self.send(self.request("POST", &format!("/containers/{id}/kill?signal={signal}"))) {
            Err(Error::Refused { status: 404 | 409, .. }) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    /// Kills it if it runs. The volumes that its image declared go with it.
    pub fn remove(&self, id: &str) -> Result<(), Error> {
        found(self.slowly("DELETE", &format!("/containers/{id}?force=1&v=1"))).map(drop)
    }

    /// Those that carry this label, in any state.
    pub fn list(&self, label: &str, value: &str) -> Result<Vec<Listed>, Error> {
        let filters = escape(&json!({"label": [format!("{label}={value}")]}).to_string());
        self.json(self.request("GET", &format!("/containers/json?all=1&filters={filters}")))
    }

    /// Its output from now on. Docker's own logs would spoil bytes that are not UTF-8.
    pub fn attach(&self, id: &str) -> Result<Frames, Error> {
        let stream = self.stream("POST", &format!("/containers/{id}/attach?stream=1&stdout=1&stderr=1"))?;
        stream.get_ref().set_read_timeout(Some(FRAME_WAIT)).map_err(|error| self.away(error))?;
        Ok(Frames::new(stream))
    }

    /// They end when the daemon does. `since` closes the gap between the answer and the subscription.
    pub fn events(&self, id: &str) -> Result<impl Iterator<Item = Event> + use<>, Error> {
        let filters = escape(&json!({"type": ["container"], "container": [id]}).to_string());
        Ok(values(self.stream("GET", &format!("/events?since=1&filters={filters}"))?).filter_map(|event| {
            let number = |name: &str| event["Actor"]["Attributes"][name].as_str()?.parse().ok();
            match event["Action"].as_str()? {
                "kill" => number("signal").map(Event::Signalled),
                "oom" => Some(Event::OutOfMemory),
                "die" => Some(Event::Died(number("exitCode").unwrap_or(-1))),
                _ => None,
            }
        }))
    }

    /// About one each second.
    pub fn samples(&self, id: &str) -> Result<impl Iterator<Item = Sample> + use<>, Error> {
        Ok(values(self.stream("GET", &format!("/containers/{id}/stats"))?).filter_map(|stats| {
            let memory = &stats["memory_stats"];
            let cache = ["total_inactive_file", "inactive_file"].iter().find_map(|name| memory["stats"][name].as_u64());
            Some(Sample {
                cpu_us: stats["cpu_stats"]["cpu_usage"]["total_usage"].as_u64()? / 1000,
                memory_bytes: memory["usage"].as_u64().unwrap_or(0).saturating_sub(cache.unwrap_or(0)),
            })
        }))
    }

    fn slowly(&self, method: &str, path: &str) -> Result<(), Error> {
        self.send(Request { deadline: SLOW_DEADLINE, ..self.request(method, path) }).map(drop)
    }

    /// An answer that may be silent for as long as the container lives.
    fn stream(&self, method: &str, path: &str) -> Result<BufReader<UnixStream>, Error> {
        let body = self.send(self.request(method, path))?.body;
        body.get_ref().set_read_timeout(None).map_err(|error| self.away(error))?;
        Ok(body)
    }
}

fn values(stream: BufReader<UnixStream>) -> impl Iterator<Item = Value> {
    serde_json::Deserializer::from_reader(stream).into_iter().map_while(Result::ok)
}

/// Both output streams in one. A frame is the stream's number, three zeros, a big-endian length, and that many bytes.
pub struct Frames {
    stream: BufReader<UnixStream>,
    header: Vec<u8>,
    left: usize,
}

impl Frames {
    pub fn new(stream: BufReader<UnixStream>) -> Self {
        Self { stream, header: Vec::new(), left: 0 }
    }

    /// For another thread, which can end the stream with it.
    pub fn socket(&self) -> io::Result<UnixStream> {
        self.stream.get_ref().try_clone()
    }

    /// Hands on what comes next, and whether it is of standard error. False at the end; `WouldBlock` after a silent second.
    pub fn read(&mut self, take: impl FnOnce(bool, &[u8])) -> io::Result<bool> {
        let bytes = self.stream.fill_buf()?;
        let count = bytes.len().min(if self.header.len() < 8 { 8 - self.header.len() } else { self.left });
        if self.header.len() < 8 {
            self.header.extend(&bytes[..count]);
            if let [_, _, _, _, a, b, c, d] = self.header[..] {
                self.left = u32::from_be_bytes([a, b, c, d]) as usize;
            }
        } else {
            take(self.header[0] != 1, &bytes[..count]);
            self.left -= count;
        }
        if self.header.len() == 8 && self.left == 0 {
            self.header.clear();
        }
        self.stream.consume(count);
        Ok(count > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn frames_survive_any_split() {
        for capacity in 1..12 {
            let (mut daemon, client) = UnixStream::pair().unwrap();
            daemon.write_all(b"\x01\0\0\0\0\0\0\x03a\xff\0\x02\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\x01e").unwrap();
            drop(daemon);
            let mut frames = Frames { stream: BufReader::with_capacity(capacity, client), header: vec![], left: 0 };

            let mut streams = [Vec::new(), Vec::new()];
            while frames.read(|is_error, bytes| streams[usize::from(is_error)].extend_from_slice(bytes)).unwrap() {}

            assert_eq!(streams, [b"a\xff\0".to_vec(), b"e".to_vec()]);
        }
    }
}
