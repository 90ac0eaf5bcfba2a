//! Connections among the processes of one job. Both ends prove that they know its secret without sending it, and all
//! that follows is encrypted under keys of that connection alone.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream, ToSocketAddrs},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey},
    hkdf,
    rand::{SecureRandom, SystemRandom},
};
use rustix::io::Errno;
use serde::{Serialize, de::DeserializeOwned};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// For a node that is still fetching its files, or is stalled.
pub const PATIENCE: Duration = Duration::from_secs(600);
pub const PAUSE: Duration = Duration::from_millis(100);
/// Connections that have yet to prove themselves. One more takes the place of the oldest.
const MOST_STRANGERS: usize = 64;
const LARGEST_MESSAGE: usize = 16 << 20;
const TAG_BYTES: usize = 16;

/// One direction of a connection.
pub struct Half {
    stream: Arc<TcpStream>,
    key: LessSafeKey,
    count: u64,
}

pub struct Channel {
    pub sending: Half,
    pub receiving: Half,
}

impl Half {
    fn nonce(&mut self) -> Nonce {
        let mut bytes = [0; 12];
        bytes[4..].copy_from_slice(&self.count.to_be_bytes());
        self.count += 1;
        Nonce::assume_unique_for_key(bytes)
    }

    fn seal(&mut self, mut bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let nonce = self.nonce();
        self.key.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes).map_err(|_| ErrorKind::InvalidInput)?;
        Ok(bytes)
    }

    fn open<'a>(&mut self, bytes: &'a mut [u8]) -> io::Result<&'a mut [u8]> {
        let nonce = self.nonce();
        let opened = self.key.open_in_place(nonce, Aad::empty(), bytes);
        opened.map_err(|_| io::Error::other("the other end is not of this job"))
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let sealed = self.seal(rmp_serde::to_vec_named(message).map_err(io::Error::other)?)?;
        (&*self.stream).write_all(&[&(sealed.len() as u32).to_be_bytes()[..], &sealed].concat())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut length = [0; 4];
        (&*self.stream).read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > LARGEST_MESSAGE {
            return Err(io::Error::other("a message is too long"));
        }
        let mut sealed = vec![0; length];
        (&*self.stream).read_exact(&mut sealed)?;
        rmp_serde::from_slice(self.open(&mut sealed)?).map_err(io::Error::other)
    }
}

/// What both ends must agree on: the secret, and which listener of the job is meant.
#[derive(Clone)]
pub struct Door {
    pub secret: String,
    pub name: String,
}

/// The connections that have yet to prove themselves, oldest first.
#[derive(Clone, Default)]
struct Strangers(Arc<Mutex<VecDeque<Arc<TcpStream>>>>);

impl Strangers {
    fn all(&self) -> MutexGuard<'_, VecDeque<Arc<TcpStream>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, stream: &Arc<TcpStream>) {
        let mut all = self.all();
        if all.len() >= MOST_STRANGERS {
            _ = all.pop_front().map(|oldest| oldest.shutdown(Shutdown::Both));
        }
        all.push_back(stream.clone());
    }

    fn remove(&self, stream: &Arc<TcpStream>) {
        self.all().retain(|other| !Arc::ptr_eq(other, stream));
    }
}

impl Door {
    /// Tries until [`PATIENCE`] is spent, unless the trouble is on this side.
    pub fn dial(&self, host: &str, port: u16) -> io::Result<Channel> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match connect(host, port).and_then(|stream| self.shake_hands(&Arc::new(stream), None)) {
                Err(error) if !is_local(&error) && Instant::now() < deadline => thread::sleep(PAUSE),
                result => return result,
            }
        }
    }

    /// Gives each caller that knows the secret a thread, for as long as `is_open` holds.
    pub fn admit(
        &self,
        listener: TcpListener,
        is_open: impl FnMut() -> bool,
        serve: impl Fn(Channel) + Clone + Send + 'static,
    ) -> io::Result<()> {
        self.admit_with(thread::Builder::new, listener, is_open, serve)
    }

    fn admit_with(
        &self,
        mut new_thread: impl FnMut() -> thread::Builder,
        listener: TcpListener,
        mut is_open: impl FnMut() -> bool,
        serve: impl Fn(Channel) + Clone + Send + 'static,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let (strangers, mut has_complained) = (Strangers::default(), false);
        while is_open() {
            if !super::pump::is_readable(&listener) {
                continue;
            }
            let stream = listener.accept().map(|(stream, _)| Arc::new(stream));
            let is_news = !has_complained && stream.as_ref().err().is_none_or(is_local);
            let greeted = stream.and_then(|stream| {
                strangers.add(&stream);
                let (door, others, own, serve) = (self.clone(), strangers.clone(), stream.clone(), serve.clone());
                let greet = move || {
                    let channel = door.shake_hands(&own, Some(&others));
                    others.remove(&own);
                    drop(own);
                    channel.map(serve)
                };
                new_thread().spawn(greet).inspect_err(|_| strangers.remove(&stream))
            });
            // The caller dials again.
            if let Err(error) = greeted {
                if is_news {
                    crate::terminal::note(format!("srun: this node cannot take a call, which must wait: {error}"));
                    has_complained = true;
                }
                thread::sleep(PAUSE);
            }
        }
        Ok(())
    }

    /// The host gives its `strangers`. It answers the proof last, so a caller that has its answer is never dropped.
    fn shake_hands(&self, shared: &Arc<TcpStream>, strangers: Option<&Strangers>) -> io::Result<Channel> {
        let (mut stream, is_caller) = (&**shared, strangers.is_none());
        let deadline = Instant::now() + HANDSHAKE_LIMIT;
        stream.set_nodelay(true)?;
        let mut ours = [0; 32];
        SystemRandom::new().fill(&mut ours).map_err(|_| io::Error::other("the system gives no random numbers"))?;
        stream.write_all(&ours)?;
        let theirs: [u8; 32] = read_by(stream, deadline)?;
        let salt = if is_caller { [ours, theirs] } else { [theirs, ours] };
        let root = hkdf::Salt::new(hkdf::HKDF_SHA256, salt.as_flattened()).extract(self.secret.as_bytes());
        let half = |is_the_callers: bool| {
            let purpose = [b"muster-slurm/1".as_slice(), &[is_the_callers.into()], self.name.as_bytes()];
            let key = root.expand(&purpose, &CHACHA20_POLY1305).map_err(|_| ErrorKind::InvalidInput)?;
            io::Result::Ok(Half { stream: shared.clone(), key: LessSafeKey::new(UnboundKey::from(key)), count: 0 })
        };
        let mut channel = Channel { sending: half(is_caller)?, receiving: half(!is_caller)? };
        let proof = channel.sending.seal(Vec::new())?;
        if is_caller {
            stream.write_all(&proof)?;
        }
        channel.receiving.open(&mut read_by::<TAG_BYTES>(stream, deadline)?)?;
        if let Some(strangers) = strangers {
            strangers.remove(shared);
            stream.write_all(&proof)?;
        }
        stream.set_read_timeout(None)?;
        Ok(channel)
    }
}

/// This process or machine has run out of something.
fn is_local(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS))
}

fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut result = Err(ErrorKind::NotFound.into());
    for address in (host, port).to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, HANDSHAKE_LIMIT));
    }
    result
}

fn read_by<const N: usize>(mut stream: &TcpStream, deadline: Instant) -> io::Result<[u8; N]> {
    let (mut bytes, mut filled) = ([0; N], 0);
    while filled < N {
        stream.set_read_timeout(Some(deadline.checked_duration_since(Instant::now()).ok_or(ErrorKind::TimedOut)?))?;
        match stream.read(&mut bytes[filled..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            count => filled += count?,
        }
    }
    Ok(bytes)
}

/// At the node's address alone, unless that is a name or belongs to a gateway.
pub fn listen(address: &str, port: u16) -> io::Result<TcpListener> {
    match address.parse::<IpAddr>().map(|address| TcpListener::bind((address, port))) {
        Ok(Err(error)) if error.kind() == ErrorKind::AddrNotAvailable => {}
        Ok(result) => return result,
        Err(_) => {}
    }
    TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))
}

#[cfg(test)]
mod tests;
