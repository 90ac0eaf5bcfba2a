//! Batch Shipyard's files: the pool and config files as one pool, and each task of a jobs file as a job.

mod data;
mod factory;
mod job;
mod paths;
mod pool;
mod sizes;
mod splice;

use std::{collections::BTreeMap, path::Path};

use crate::{
    ImportError, Translation,
    tree::{At, Tree},
};

const POOL: &[&str] = &["pool_specification"];
const CONFIG: &[&str] = &["global_resources", "batch_shipyard"];
const JOBS: &[&str] = &["job_specifications"];
const OTHERS: &[&str] = &["credentials", "remote_fs", "monitoring", "federation"];
const KEY_VAULT: (&str, &str) =
    ("environment_variables_keyvault_secret_id", "Muster reads no key vault; see `muster secret set`");

/// What a job takes from the files that came with it.
struct Site<'a> {
    /// `pool_specification`.
    pool: Option<At<'a>>,
    pool_name: Option<String>,
    /// The root of the config file.
    config: Option<At<'a>>,
}

fn has(tree: &Tree, keys: &[&str]) -> bool {
    keys.iter().any(|key| tree.root().get(key).exists())
}

pub fn is_one(tree: &Tree) -> bool {
    [POOL, CONFIG, JOBS, OTHERS].iter().any(|keys| has(tree, keys))
}

/// Files belong together. With several pool or config files, those of one folder do.
pub fn translate(trees: &[Tree]) -> Result<Vec<Translation>, ImportError> {
    let are_several = [POOL, CONFIG].iter().any(|keys| trees.iter().filter(|tree| has(tree, keys)).count() > 1);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for tree in trees {
        groups.entry(Path::new(&tree.name).parent().filter(|_| are_several)).or_default().push(tree);
    }
    let mut translations = Vec::new();
    for group in groups.values() {
        translations.extend(together(group)?);
    }
    Ok(translations)
}

fn together(trees: &[&Tree]) -> Result<Vec<Translation>, ImportError> {
    let only = |keys: &[&str], kind: &str| match Vec::from_iter(trees.iter().filter(|tree| has(tree, keys)))[..] {
        [first, second, ..] => {
            let cause = format!("{} is a {kind} file too; import one of them at a time, with its jobs", first.name);
            Err(ImportError::new(&second.name, None, cause))
        }
        ref found => Ok(found.first().map(|tree| tree.root())),
    };
    let pool = only(POOL, "pool")?.map(|root| root.get(POOL[0]));
    let mut site = Site { pool, pool_name: None, config: only(CONFIG, "config")? };
    let (of_jobs, others): (Vec<&Tree>, Vec<_>) = trees.iter().partition(|tree| has(tree, JOBS));

    let names =
        Vec::from_iter(trees.iter().filter(|tree| has(tree, POOL) || has(tree, CONFIG)).map(|tree| &*tree.name));
    let mut pool =
        site.pool.clone().or_else(|| site.config.as_ref().map(At::nothing)).map(|spec| pool::translate(&spec, &site));
    if let Some(pool) = &mut pool {
        pool.introduce(&format!("Batch Shipyard's {}", names.join(" and ")));
        site.pool_name = Some(pool.stem.clone());
    }
    let jobs = of_jobs.iter().map(|tree| job::translate(tree, &site)).collect::<Result<Vec<_>, _>>()?;
    for tree in trees {
        tree.root().get("credentials").leave("credentials are never copied; the server and the nodes use their own");
        tree.root()
            .leave_all(&[("remote_fs monitoring federation", "Muster makes no file server, monitor or federation")]);
    }
    // Only now, as the jobs take from the other files too.
    let settings = others.iter().flat_map(|tree| tree.account()).collect();
    let jobs = jobs.into_iter().zip(of_jobs).map(|(drafts, tree)| Translation { drafts, settings: tree.account() });
    Ok([Translation { drafts: pool.into_iter().collect(), settings }].into_iter().chain(jobs).collect())
}
