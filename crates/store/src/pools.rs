//! Pools, their machines, and the uploads that they keep.

use std::collections::BTreeMap;

use muster_model::{FileId, PoolSpec, scaling::Machine};

use crate::{
    Durability, Result, Store, View,
    sql::{
        Checked, Db, Json,
        tables::{MACHINES, POOL_FILES, POOLS},
    },
};

/// An upload that an earlier file of a pool named. Nodes that the change has not reached still prepare from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FormerFile {
    pub pool: String,
    pub file: FileId,
}

pub(crate) fn put(db: Db<'_>, pools: &BTreeMap<String, Option<PoolSpec>>) -> Result<()> {
    for (name, spec) in pools {
        db.run("UPDATE pool_files SET former = TRUE WHERE pool = ?", [name])?;
        let Some(spec) = spec else {
            db.run("DELETE FROM pools WHERE name = ?", [name])?;
            continue;
        };
        db.put(&POOLS, [(name, Json(spec))])?;
        let agent = spec.scaling.iter().filter_map(|scaling| scaling.agent.as_ref());
        for archive in spec.setup.files.iter().map(|file| &file.archive).chain(agent) {
            db.put(&POOL_FILES, [(archive.as_str(), name, false)])?;
        }
    }
    Ok(())
}

pub(crate) fn put_machines(db: Db<'_>, machines: &BTreeMap<String, Option<Machine>>) -> Result<()> {
    for (name, machine) in machines {
        match machine {
            Some(machine) => db.put(&MACHINES, [(name, Json(machine))])?,
            None => db.run("DELETE FROM machines WHERE name = ?", [name])?,
        };
    }
    Ok(())
}

impl Store {
    /// One that its pool has come to name again is kept.
    pub fn release_former_file(&self, FormerFile { pool, file }: &FormerFile) -> Result<()> {
        let sql = "DELETE FROM pool_files WHERE file = ? AND pool = ? AND former";
        self.write(Durability::Unsynced, |db| db.run(sql, (file.as_str(), pool)))
    }
}

impl View<'_> {
    pub fn former_files(&self) -> Result<Vec<FormerFile>> {
        self.0.all("SELECT pool, file FROM pool_files WHERE former", (), |row| {
            Ok(FormerFile { pool: row.get(0)?, file: row.get::<Checked<FileId>>(1)?.0 })
        })
    }
}
