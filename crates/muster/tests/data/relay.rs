//! Stands between an agent and its store, counts what comes back, and can hold a request or an answer.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
    thread,
};

use muster_testkit::wait_for;

#[derive(Clone)]
pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    received: usize,
    /// A request whose first line has both of these waits.
    held_request: Option<[&'static str; 2]>,
    /// Answers wait once this much has come.
    held_from: Option<usize>,
    is_holding: bool,
}

impl Relay {
    pub fn to(store: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let accepting = relay.clone();
        thread::spawn(move || {
            for agent in listener.incoming().flatten() {
                let Ok(store) = TcpStream::connect(store) else { continue };
                let ends = [(agent.try_clone().unwrap(), store.try_clone().unwrap(), true), (store, agent, false)];
                for (from, to, is_request) in ends {
                    let relay = accepting.clone();
                    thread::spawn(move || relay.pass(from, to, is_request));
                }
            }
        });
        relay
    }

    fn pass(&self, mut from: TcpStream, mut to: TcpStream, is_request: bool) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let start = String::from_utf8_lossy(&buffer[..count.min(200)]);
            let line = start.lines().next().unwrap_or_default();
            let is_held = |state: &mut State| {
                let is_held = match is_request {
                    true => state.held_request.is_some_and(|words| words.iter().all(|word| line.contains(word))),
                    false => state.held_from.is_some_and(|bytes| state.received >= bytes),
                };
                state.is_holding |= is_held;
                is_held
            };
            let (state, changed) = &*self.shared;
            changed.wait_while(state.lock().unwrap(), is_held).unwrap().received += if is_request { 0 } else { count };
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    }

    pub fn received(&self) -> usize {
        self.shared.0.lock().unwrap().received
    }

    pub fn hold_request(&self, words: [&'static str; 2]) {
        self.shared.0.lock().unwrap().held_request = Some(words);
    }

    pub fn hold_answers_from(&self, bytes: usize) {
        self.shared.0.lock().unwrap().held_from = Some(bytes);
    }

    #[track_caller]
    pub fn wait_until_holding(&self) {
        wait_for("the relay to hold something", || self.shared.0.lock().unwrap().is_holding);
    }

    pub fn release(&self) {
        let mut state = self.shared.0.lock().unwrap();
        *state = State { received: state.received, ..State::default() };
        self.shared.1.notify_all();
    }
}
