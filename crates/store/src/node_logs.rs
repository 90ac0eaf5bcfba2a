//! The end of each agent's own log. It is kept by the node's name, so it outlives the node.

use muster_model::records::{Intent, NodeRecord};

use crate::{Durability, Result, Store, View};

/// About this much of a node's log is kept.
pub const NODE_LOG_BYTES: usize = 256 << 10;

impl Store {
    pub fn append_node_log(&self, node: &str, lines: &str) -> Result<()> {
        let lines = last_lines(lines);
        if lines.is_empty() {
            return Ok(());
        }
        self.write(Durability::Unsynced, |db| {
            let sql = "SELECT reach FROM node_logs WHERE node = ? ORDER BY reach DESC LIMIT 1";
            let reach = db.first(sql, [node], |row| row.get::<usize>(0))?.unwrap_or(0) + lines.len();
            db.run("INSERT INTO node_logs VALUES (?, ?, ?)", (node, reach, lines))?;
            db.run(
                "DELETE FROM node_logs WHERE node = ? AND reach <= ?",
                (node, reach.saturating_sub(NODE_LOG_BYTES)),
            )?;
            Ok(())
        })
    }

    pub fn forget_node_log(&self, node: &str) -> Result<()> {
        self.write(Durability::Unsynced, |db| db.run("DELETE FROM node_logs WHERE node = ?", [node]))
    }
}

impl View<'_> {
    /// The names with a log whose nodes have been removed, but for the `kept` that joined last.
    pub fn old_node_logs(&self, kept: usize) -> Result<Vec<String>> {
        let sql = "SELECT record FROM nodes WHERE id IN
                       (SELECT max(id) FROM nodes WHERE EXISTS (SELECT 1 FROM node_logs WHERE node = name) GROUP BY name)
                   ORDER BY id DESC";
        let mut removed = Vec::new();
        self.0.each(sql, (), |row| {
            let node: NodeRecord = row.json(0)?;
            removed.extend(matches!(node.intent, Intent::Removed(_)).then_some(node.name));
            Ok(())
        })?;
        Ok(removed.split_off(kept.min(removed.len())))
    }

    pub fn node_log(&self, node: &str) -> Result<String> {
        let sql = "SELECT lines FROM node_logs WHERE node = ? ORDER BY reach";
        Ok(last_lines(&self.0.all(sql, [node], |row| row.get::<String>(0))?.concat()).to_owned())
    }
}

fn last_lines(text: &str) -> &str {
    if text.len() <= NODE_LOG_BYTES {
        return text;
    }
    let tail = &text[text.ceil_char_boundary(text.len() - NODE_LOG_BYTES)..];
    tail.split_once('\n').map(|(_, whole)| whole).filter(|whole| !whole.is_empty()).unwrap_or(tail)
}
