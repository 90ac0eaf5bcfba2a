//! One request on a connection of its own. It is HTTP/1.0, in which a streamed answer is plain bytes up to the close.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

const MOST_HEAD_BYTES: u64 = 64 << 10;
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'/').remove(b':').remove(b'@');

pub struct Request<'a> {
    pub method: &'a str,
    pub path: String,
    pub headers: Vec<(&'a str, String)>,
    pub body: Vec<u8>,
    /// The longest silence.
    pub deadline: Duration,
}

pub struct Response {
    pub status: u16,
    headers: Vec<String>,
    pub body: BufReader<UnixStream>,
}

impl Request<'_> {
    /// `rest` follows the body, and must be as long as its limit.
    pub fn send(&self, socket: &Path, mut rest: io::Take<impl Read>) -> io::Result<Response> {
        let mut stream =
            UnixStream::from(socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?);
        // Set first, as it also bounds the wait for a frozen daemon's backlog.
        stream.set_write_timeout(Some(self.deadline))?;
        stream.set_read_timeout(Some(self.deadline))?;
        connect(&stream, &SocketAddrUnix::new(socket)?)?;

        let Self { method, path, body, .. } = self;
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let length = body.len() as u64 + rest.limit();
        let head = format!("{method} {path} HTTP/1.0\r\nHost: docker\r\nContent-Length: {length}\r\n{headers}\r\n");
        stream.write_all(&[head.as_bytes(), body].concat())?;
        match io::copy(&mut rest, &mut stream) {
            // The daemon has refused early, and its answer says why.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            copied => drop(copied?),
        }

        let mut body = BufReader::with_capacity(64 << 10, stream);
        let head = body.by_ref().take(MOST_HEAD_BYTES).lines();
        let headers: Vec<_> =
            head.take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<io::Result<_>>()?;
        let status = headers.first().and_then(|line| line.split(' ').nth(1)?.parse().ok());
        Ok(Response { status: status.ok_or_else(|| io::Error::other("it closed the connection"))?, headers, body })
    }
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter().filter_map(|line| line.split_once(':'));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }
}

/// For a query, or a part of a path.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}
