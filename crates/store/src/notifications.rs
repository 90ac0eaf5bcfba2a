//! What webhooks have yet to be told.

use muster_model::{notify::Notification, records::Event};

use crate::{
    Committed, Durability, Result, Store, View, events,
    sql::{Db, Json, Row},
};

#[derive(Clone, Debug)]
pub struct Unsent {
    /// Rises, and is never used again.
    pub number: u64,
    /// Random, so that it is also unique between clusters and after a restore.
    pub id: String,
    /// Those that have begun.
    pub tries: u32,
    pub notification: Notification,
}

fn unsent(row: &Row<'_>) -> Result<Unsent> {
    Ok(Unsent { number: row.get(0)?, id: row.get(1)?, tries: row.get(2)?, notification: row.json(3)? })
}

/// One that has not been tried takes in the later ones of its group.
pub(crate) fn put(db: Db<'_>, notifications: &[Notification]) -> Result<()> {
    for notification in notifications {
        let group = notification.group();
        let open = "SELECT number, id, tries, record FROM notifications WHERE open_to = ?";
        if let Some(Unsent { number, notification: mut first, .. }) = db.first(open, [group.as_ref()], unsent)? {
            first.absorb(notification);
            db.run("UPDATE notifications SET record = ? WHERE number = ?", (Json(first), number))?;
        } else {
            let add = db.either(
                "INSERT INTO notifications VALUES (NULL, lower(hex(randomblob(16))), 0, ?, ?)",
                "INSERT INTO notifications VALUES (DEFAULT, replace(gen_random_uuid()::text, '-', ''), 0, ?, ?)",
            );
            db.run(add, (group.as_ref(), Json(notification)))?;
        }
    }
    Ok(())
}

impl View<'_> {
    /// Oldest first.
    pub fn unsent(&self, after: u64, limit: usize) -> Result<Vec<Unsent>> {
        let sql = "SELECT number, id, tries, record FROM notifications WHERE number > ? ORDER BY number LIMIT ?";
        self.0.all(sql, (after, limit), unsent)
    }
}

impl Store {
    /// Counts a try, and gives what is to be sent. That does not change from here on.
    pub fn try_notification(&self, number: u64) -> Result<Option<Unsent>> {
        let sql = "UPDATE notifications SET tries = tries + 1, open_to = NULL WHERE number = ?
                   RETURNING number, id, tries, record";
        self.write(Durability::Unsynced, |db| db.first(sql, [number], unsent))
    }

    /// If a power cut undoes it, the notification is sent once more.
    pub fn end_notification(&self, number: u64, events: &[Event]) -> Result<Committed> {
        self.write(Durability::Unsynced, |db| {
            db.run("DELETE FROM notifications WHERE number = ?", [number])?;
            Ok(Committed { events_lost: events::put_if_possible(db, events)? })
        })
    }
}
