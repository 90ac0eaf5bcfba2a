//! Whether anyone needs the server. The local cluster exits when nobody has for a while.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crate::vitals::lock;

pub struct Activity(Mutex<Users>);

struct Users {
    count: usize,
    last_left: Instant,
}

/// The server is not idle while one of these lives.
pub struct Busy(Arc<Activity>);

impl Activity {
    pub fn new() -> Self {
        Self(Mutex::new(Users { count: 0, last_left: Instant::now() }))
    }

    pub fn busy(self: &Arc<Self>) -> Busy {
        lock(&self.0).count += 1;
        Busy(self.clone())
    }

    pub fn idle_for(&self) -> Duration {
        let users = lock(&self.0);
        if users.count == 0 { users.last_left.elapsed() } else { Duration::ZERO }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut users = lock(&self.0.0);
        *users = Users { count: users.count - 1, last_left: Instant::now() };
    }
}
