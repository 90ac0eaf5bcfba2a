//! Connections among the processes of one job. Both ends prove that they know its secret without sending it, and all
//! that follows is encrypted under keys of that connection alone.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, ToSocketAddrs},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey},
    hkdf,
    rand::{SecureRandom, SystemRandom},
};
use serde::{Serialize, de::DeserializeOwned};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// For a node that is still fetching its files, or is stalled.
pub const PATIENCE: Duration = Duration::from_secs(600);
pub const PAUSE: Duration = Duration::from_millis(100);
/// Connections that have yet to prove themselves. Further ones wait in the kernel's queue.
const MOST_STRANGERS: usize = 64;
const LARGEST_MESSAGE: usize = 16 << 20;
const TAG_BYTES: usize = 16;

/// One direction of a connection.
pub struct Half {
    stream: TcpStream,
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
        self.stream.write_all(&[&(sealed.len() as u32).to_be_bytes()[..], &sealed].concat())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > LARGEST_MESSAGE {
            return Err(io::Error::other("a message is too long"));
        }
        let mut sealed = vec![0; length];
        self.stream.read_exact(&mut sealed)?;
        rmp_serde::from_slice(self.open(&mut sealed)?).map_err(io::Error::other)
    }
}

/// What both ends must agree on: the secret, and which listener of the job is meant.
#[derive(Clone)]
pub struct Door {
    pub secret: String,
    pub name: String,
}

impl Door {
    /// Tries until [`PATIENCE`] is spent.
    pub fn dial(&self, host: &str, port: u16) -> io::Result<Channel> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match connect(host, port).and_then(|stream| self.shake_hands(stream, true)) {
                Err(_) if Instant::now() < deadline => thread::sleep(PAUSE),
                result => return result,
            }
        }
    }

    /// Gives each caller that knows the secret a thread, for as long as `is_open` holds.
    pub fn admit(
        &self,
        listener: TcpListener,
        mut is_open: impl FnMut() -> bool,
        serve: impl Fn(Channel) + Clone + Send + 'static,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let strangers = Arc::new(AtomicUsize::new(0));
        while is_open() {
            if strangers.load(SeqCst) >= MOST_STRANGERS {
                thread::sleep(PAUSE);
                continue;
            }
            if !super::pump::is_readable(&listener) {
                continue;
            }
            let Ok((stream, _)) = listener.accept() else {
                thread::sleep(PAUSE);
                continue;
            };
            let (door, strangers, serve) = (self.clone(), strangers.clone(), serve.clone());
            strangers.fetch_add(1, SeqCst);
            thread::Builder::new().spawn(move || {
                let channel = door.shake_hands(stream, false);
                strangers.fetch_sub(1, SeqCst);
                channel.map(serve)
            })?;
        }
        Ok(())
    }

    fn shake_hands(&self, mut stream: TcpStream, is_caller: bool) -> io::Result<Channel> {
        let deadline = Instant::now() + HANDSHAKE_LIMIT;
        stream.set_nodelay(true)?;
        let mut ours = [0; 32];
        SystemRandom::new().fill(&mut ours).map_err(|_| io::Error::other("the system gives no random numbers"))?;
        stream.write_all(&ours)?;
        let theirs: [u8; 32] = read_by(&stream, deadline)?;
        let salt = if is_caller { [ours, theirs] } else { [theirs, ours] };
        let root = hkdf::Salt::new(hkdf::HKDF_SHA256, salt.as_flattened()).extract(self.secret.as_bytes());
        let half = |is_the_callers: bool| {
            let purpose = [b"muster-slurm/1".as_slice(), &[is_the_callers.into()], self.name.as_bytes()];
            let key = root.expand(&purpose, &CHACHA20_POLY1305).map_err(|_| ErrorKind::InvalidInput)?;
            io::Result::Ok(Half { stream: stream.try_clone()?, key: LessSafeKey::new(UnboundKey::from(key)), count: 0 })
        };
        let mut channel = Channel { sending: half(is_caller)?, receiving: half(!is_caller)? };
        stream.write_all(&channel.sending.seal(Vec::new())?)?;
        channel.receiving.open(&mut read_by::<TAG_BYTES>(&stream, deadline)?)?;
        stream.set_read_timeout(None)?;
        Ok(channel)
    }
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
mod tests {
    use super::*;

    fn meet(caller: (&str, &str)) -> [io::Result<Channel>; 2] {
        let door = |(secret, name): (&str, &str)| Door { secret: secret.into(), name: name.into() };
        let listener = listen("127.0.0.1", 0).unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let host = thread::spawn(move || door(("ours", "1")).shake_hands(listener.accept().unwrap().0, false));
        [door(caller).shake_hands(stream, true), host.join().unwrap()]
    }

    #[test]
    fn only_the_same_secret_at_the_same_door_is_let_in() {
        let [mut caller, mut host] = meet(("ours", "1")).map(Result::unwrap);
        caller.sending.send(&"hello").unwrap();
        assert_eq!(host.receiving.receive::<String>().unwrap(), "hello");

        for stranger in [("another gang's", "1"), ("ours", "2")] {
            assert!(meet(stranger).iter().all(Result::is_err), "{stranger:?}");
        }
    }
}
