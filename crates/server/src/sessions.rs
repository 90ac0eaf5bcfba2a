//! What browsers hold in the place of a token: a ticket that works once, and then a session.
//!
//! Each stands for a token by its hash, so it has that token's role and ends when that is revoked.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use muster_model::{Span, WallTime, records::Digest};
use muster_store::{SessionRecord, Store};

use crate::{clock, vitals::lock};

pub const TICKET_PREFIX: &str = "ticket1_";
pub const SESSION_PREFIX: &str = "session1_";
const TICKET_LIFE: Span = Span::minutes(2);
const SESSION_LIFE: Span = Span::minutes(7 * 24 * 60);
/// Of tickets, and of sessions. One more ends the oldest.
const FOR_EACH_TOKEN: usize = 64;

pub struct Sessions {
    /// Without it, sessions end with the process.
    store: Option<Arc<Store>>,
    tickets: Mutex<Passes>,
    sessions: Mutex<Passes>,
    /// Held across a change's commit, so that `sessions` never is.
    changing: Mutex<()>,
}

#[derive(Default)]
struct Passes(BTreeMap<Digest, SessionRecord>);

impl Passes {
    fn token_of(&self, secret: &str, now: WallTime) -> Option<Digest> {
        self.0.get(&hash(secret)).filter(|pass| pass.expires.0 > now.0).map(|pass| pass.token)
    }

    /// Those that have expired, and those that are in the way of a new one for the token.
    fn surplus(&self, token: Digest, now: WallTime) -> Vec<Digest> {
        let (mut live, expired): (Vec<&SessionRecord>, _) = self.0.values().partition(|pass| pass.expires.0 > now.0);
        live.retain(|pass| pass.token == token);
        live.sort_by_key(|pass| std::cmp::Reverse(pass.expires.0));
        live.into_iter().skip(FOR_EACH_TOKEN - 1).chain(expired).map(|pass| pass.hash).collect()
    }

    fn change(&mut self, ended: &[Digest], added: Option<SessionRecord>) {
        for hash in ended {
            self.0.remove(hash);
        }
        self.0.extend(added.map(|pass| (pass.hash, pass)));
    }
}

fn hash(secret: &str) -> Digest {
    Digest(muster_trust::sha256(secret.as_bytes()))
}

fn generate(prefix: &str, token: Digest, life: Span) -> (String, SessionRecord) {
    let secret = format!("{prefix}{}", muster_trust::random_secret());
    let record = SessionRecord { hash: hash(&secret), token, expires: WallTime(clock::wall().0 + life.0 as i64) };
    (secret, record)
}

impl Sessions {
    /// Blocks.
    pub fn open(store: Option<Arc<Store>>) -> muster_store::Result<Self> {
        let stored = store.as_ref().map(|store| store.read(|view| view.sessions())).transpose()?.unwrap_or_default();
        let sessions = Mutex::new(Passes(stored.into_iter().map(|pass| (pass.hash, pass)).collect()));
        Ok(Self { store, tickets: Mutex::default(), sessions, changing: Mutex::default() })
    }

    pub fn issue_ticket(&self, token: Digest) -> (String, WallTime) {
        let (secret, record) = generate(TICKET_PREFIX, token, TICKET_LIFE);
        let mut tickets = lock(&self.tickets);
        let surplus = tickets.surplus(token, clock::wall());
        tickets.change(&surplus, Some(record));
        (secret, record.expires)
    }

    pub fn spend_ticket(&self, secret: &str) -> Option<Digest> {
        let mut tickets = lock(&self.tickets);
        tickets.token_of(secret, clock::wall()).inspect(|_| tickets.change(&[hash(secret)], None))
    }

    pub fn token_of(&self, session: &str) -> Option<Digest> {
        lock(&self.sessions).token_of(session, clock::wall())
    }

    /// Blocks.
    pub fn begin(&self, token: Digest) -> muster_store::Result<(String, WallTime)> {
        let _changing = lock(&self.changing);
        let (secret, record) = generate(SESSION_PREFIX, token, SESSION_LIFE);
        let surplus = lock(&self.sessions).surplus(token, clock::wall());
        self.change(&surplus, Some(record)).map(|()| (secret, record.expires))
    }

    /// Blocks.
    pub fn end(&self, session: &str) -> muster_store::Result<()> {
        let _changing = lock(&self.changing);
        self.change(&[hash(session)], None)
    }

    fn change(&self, ended: &[Digest], added: Option<SessionRecord>) -> muster_store::Result<()> {
        self.store.as_ref().map_or(Ok(()), |store| store.change_sessions(ended, added))?;
        lock(&self.sessions).change(ended, added);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADA: Digest = Digest([1; 32]);

    #[test]
    fn a_ticket_works_once_and_not_for_long() {
        let sessions = Sessions::open(None).unwrap();
        let (ticket, expires) = sessions.issue_ticket(ADA);
        assert_eq!(lock(&sessions.tickets).token_of(&ticket, expires), None);
        assert_eq!(sessions.token_of(&ticket), None);
        assert_eq!([(); 2].map(|()| sessions.spend_ticket(&ticket)), [Some(ADA), None]);
    }

    #[test]
    fn one_tokens_flood_of_sessions_ends_only_its_own() {
        let sessions = Sessions::open(None).unwrap();
        let (adas, _) = sessions.begin(ADA).unwrap();
        (0..200).for_each(|_| drop(sessions.begin(Digest([2; 32])).unwrap()));
        assert_eq!((sessions.token_of(&adas), lock(&sessions.sessions).0.len()), (Some(ADA), FOR_EACH_TOKEN + 1));
    }
}
