//! Tells the sources apart, and gathers what they become.

use std::collections::BTreeSet;

use muster_model::{job_file::JobDraft, pool_file::PoolDraft};
use serde::Serialize;

use crate::{
    ImportError, Kind, Setting, Source, Translation, Written, account::printable, determined, ray, shipyard, slurm,
    tree::Tree,
};

/// Gives the absolute path of a local file that a source names, if it is there. It takes the source's name, and the path.
pub type Locate<'a> = &'a dyn Fn(&str, &str) -> Option<String>;

#[derive(Debug, Default, Serialize)]
pub struct Import {
    pub files: Vec<Written>,
    pub settings: Vec<Setting>,
    /// Why the reader of a file that has no mark refuses it, as when the source itself has a bad value.
    pub warnings: Vec<String>,
}

pub fn import(sources: &[Source<'_>], locate: Locate) -> Result<Import, ImportError> {
    let (mut translations, mut of_shipyard) = (Vec::new(), Vec::new());
    for &source in sources {
        let tree = Tree::parse(source);
        // To YAML, a line that starts with #SBATCH is a comment.
        let is_known = |tree: &Tree| shipyard::is_one(tree) || ray::is_one(tree) || determined::is_one(tree);
        let is_yaml = !source.bytes.starts_with(b"#!") && tree.as_ref().is_ok_and(is_known);
        if !is_yaml && let Some(translation) = slurm::translate(source) {
            translations.push(translation?);
            continue;
        }
        let tree = tree?;
        let draft = if shipyard::is_one(&tree) {
            of_shipyard.push(tree);
            continue;
        } else if ray::is_one(&tree) {
            ray::translate(&tree, locate)?
        } else if determined::is_one(&tree) {
            determined::translate(&tree, source.stem(), locate)?
        } else {
            return Err(ImportError::new(source.name, None, UNKNOWN_KIND));
        };
        translations.push(Translation { drafts: vec![draft], settings: tree.account() });
    }
    translations.extend(shipyard::translate(&of_shipyard)?);
    Ok(gather(translations))
}

const UNKNOWN_KIND: &str = "this is no Ray cluster file (with `provider` and `cluster_name`), Batch Shipyard file (with \
    `pool_specification`, `job_specifications` or `global_resources`), Determined experiment (with `searcher` or \
    `entrypoint`) or Slurm script (with #SBATCH)";

fn gather(translations: Vec<Translation>) -> Import {
    let (mut import, mut names) = (Import::default(), BTreeSet::new());
    for Translation { drafts, settings } in translations {
        for mut draft in drafts {
            let (stem, mut count) = (draft.stem.clone(), 1);
            while !names.insert((draft.kind == Kind::Job, draft.stem.clone())) {
                count += 1;
                draft.stem = format!("{stem}-{count}");
            }
            if count == 2 && draft.kind == Kind::Pool {
                import
                    .warnings
                    .push(format!("several pools are named {stem}, and would replace each other; rename one"));
            }
            let file = draft.write(&settings);
            import.warnings.extend(refusal(&file));
            import.files.push(file);
        }
        import.settings.extend(settings);
    }
    import
}

fn refusal(file: &Written) -> Option<String> {
    let error = match file.kind {
        _ if !file.blanks.is_empty() => None,
        Kind::Job => JobDraft::parse(&file.name, file.text.as_bytes()).and_then(JobDraft::finish).err(),
        Kind::Pool => PoolDraft::parse(&file.name, file.text.as_bytes()).err(),
    };
    error.map(|error| printable(&error.to_string()))
}
