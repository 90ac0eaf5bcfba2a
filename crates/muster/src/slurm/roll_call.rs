//! Before the script starts, each member tells rank 0 where it listens. That borrows `MASTER_PORT`, which is free again
//! by the time the script can use it.

use std::{collections::BTreeMap, sync::mpsc, time::Instant};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::channel::{self, Channel, Door};

#[derive(Serialize, Deserialize)]
pub struct Present {
    pub rank: usize,
    pub name: String,
    #[serde(default)]
    pub machine: String,
    pub port: u16,
}

pub struct RollCall<'a> {
    pub addresses: &'a [String],
    pub port: u16,
    pub secret: &'a str,
}

impl RollCall<'_> {
    fn door(&self) -> Door {
        Door { secret: self.secret.to_owned(), name: "roll call".to_owned() }
    }

    /// The ranks from 1, in order.
    pub fn hold(&self) -> Result<Vec<Present>> {
        let listener = channel::listen(&self.addresses[0], self.port);
        let listener = listener.with_context(|| format!("cannot listen on port {}", self.port))?;
        let (tell, told) = mpsc::channel();
        let hear = move |mut channel: Channel| {
            let Ok(member) = channel.receiving.receive::<Present>() else { return };
            // The end that closes first keeps its port in use for a minute, so that must be the member's.
            _ = channel.sending.send(&()).and_then(|()| channel.receiving.receive::<()>());
            drop(channel);
            _ = tell.send(member);
        };
        let (mut present, deadline) = (BTreeMap::new(), Instant::now() + channel::PATIENCE);
        let is_open = || {
            present.extend(told.try_iter().map(|member: Present| (member.rank, member)));
            present.len() + 1 < self.addresses.len() && Instant::now() < deadline
        };
        self.door().admit(listener, is_open, hear)?;
        if let Some(rank) = (1..self.addresses.len()).find(|rank| !present.contains_key(rank)) {
            let (member, port) = (&self.addresses[rank], self.port);
            bail!("rank {rank} at {member} has not reached port {port} of rank 0; check the network between the nodes");
        }
        Ok(present.into_values().collect())
    }

    pub fn answer(&self, present: &Present) -> Result<()> {
        let (leader, port) = (&self.addresses[0], self.port);
        let answer = self.door().dial(leader, port).and_then(|mut channel| {
            channel.sending.send(present)?;
            channel.receiving.receive::<()>()
        });
        answer.with_context(|| format!("cannot reach rank 0 at {leader}, port {port}"))
    }
}
