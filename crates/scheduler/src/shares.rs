//! Fair share: at equal priority, the owner who holds the least for their weight goes first.

use std::collections::BTreeMap;

use muster_model::Resources;

/// The default is nobody, who holds what jobs that have ended still run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner(u32);

/// The lower goes first. Of two that hold the same, it is the one that was served longer ago.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    held: u128,
    last_turn: u64,
}

#[derive(Debug, Default)]
pub struct Shares {
    owners: BTreeMap<String, Owner>,
    accounts: BTreeMap<Owner, Account>,
    turns: u64,
}

#[derive(Debug, Default)]
struct Account {
    held: Resources,
    weight: u32,
    last_turn: u64,
}

impl Shares {
    /// The weight replaces that of the owner's earlier jobs.
    pub fn owner(&mut self, name: &str, weight: u32) -> Owner {
        let next = Owner(self.owners.len() as u32 + 1);
        let owner = *self.owners.entry(name.to_owned()).or_insert(next);
        self.accounts.entry(owner).or_default().weight = weight;
        owner
    }

    pub fn add(&mut self, owner: Owner, resources: Resources) {
        self.accounts.entry(owner).or_default().held += resources;
    }

    pub fn remove(&mut self, owner: Owner, resources: Resources) {
        self.accounts.entry(owner).or_default().held -= resources;
    }

    pub fn note_turn(&mut self, owner: Owner) {
        self.turns += 1;
        self.accounts.entry(owner).or_default().last_turn = self.turns;
    }

    /// What the owner holds in the whole cluster, counted in nodes of this size by the resource that it takes most of.
    pub fn standing(&self, owner: Owner, node: Resources) -> Standing {
        let Some(&Account { held, weight, last_turn }) = self.accounts.get(&owner) else { return Standing::default() };
        let nodes = |held: u64, size: u64| (u128::from(held) << 32).checked_div(size.into()).unwrap_or(0);
        let most = nodes(held.cpus.0, node.cpus.0)
            .max(nodes(held.memory.0, node.memory.0))
            .max(nodes(held.gpus.0, node.gpus.0));
        Standing { held: most / u128::from(weight.max(1)), last_turn }
    }
}
