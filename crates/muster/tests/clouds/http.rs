//! A web server on loopback that may block or hang up: one thread and one request for each connection.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use muster_testkit::PATIENCE;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With the query.
    pub target: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

pub struct Server {
    address: SocketAddr,
    is_closed: Arc<AtomicBool>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    fn read(stream: &TcpStream) -> Option<Self> {
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        let mut reader = BufReader::new(stream);
        let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let [method, target, _] = head.first()?.split(' ').collect::<Vec<_>>()[..] else { return None };
        let headers = head[1..].iter().filter_map(|line| line.split_once(':'));
        let headers: BTreeMap<_, _> = headers.map(|(name, it)| (name.to_lowercase(), it.trim().to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(Some(0), |length| length.parse().ok())?];
        reader.read_exact(&mut body).ok()?;
        Some(Self { method: method.to_owned(), target: target.to_owned(), headers, body })
    }
}

impl Response {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self { status, headers: Vec::new(), body: body.to_string() }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    fn text(&self) -> String {
        let Self { status, headers, body } = self;
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("HTTP/1.1 {status} \r\n{headers}content-length: {}\r\nconnection: close\r\n\r\n{body}", body.len())
    }
}

impl Server {
    /// `None` hangs up without an answer.
    pub fn start(answer: impl Fn(Request) -> Option<Response> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), is_closed: Arc::default() };
        let (answer, is_closed) = (Arc::new(answer), server.is_closed.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten().take_while(|_| !is_closed.load(Ordering::SeqCst)) {
                let answer = answer.clone();
                thread::spawn(move || {
                    if let Some(response) = Request::read(&stream).and_then(&*answer) {
                        // The caller may have been killed.
                        let _ = stream.write_all(response.text().as_bytes());
                    }
                });
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}
