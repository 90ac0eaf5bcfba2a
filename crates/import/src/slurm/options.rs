//! Options as `sbatch` and `srun` read them: `-c4`, `-c 4`, `--time=5`, `--time 5`, and any start of a name that is clear.

use std::collections::VecDeque;

/// An option is described as `[LETTER|]NAME`, with `=` after it if it needs a value and `?` if it may have one.
/// Descriptions are separated by spaces.
pub type Described = &'static str;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Word {
    /// By its full name. The value is empty if there is none.
    Known(&'static str, String),
    /// As it was written, without its value.
    Unknown(String),
}

#[derive(Clone, Copy)]
struct Form {
    letter: Option<char>,
    name: &'static str,
    needs_value: bool,
    takes_value: bool,
}

fn forms(table: &[Described]) -> impl Iterator<Item = Form> + Clone {
    table.iter().flat_map(|group| group.split_whitespace()).map(|text| {
        let (letter, name) = text.split_once('|').map_or((None, text), |(letter, name)| (letter.chars().next(), name));
        let (needs_value, takes_value) = (name.ends_with('='), name.ends_with(['=', '?']));
        Form { letter, name: name.trim_end_matches(['=', '?']), needs_value, takes_value }
    })
}

pub fn describes(group: Described, name: &str) -> bool {
    forms(&[group]).any(|form| form.name == name)
}

/// Takes one option off the front. `None` at the first word that is none, and after `--`.
pub fn take(table: &[Described], words: &mut VecDeque<String>) -> Result<Option<Word>, String> {
    let Some(word) = words.pop_front_if(|word| word.starts_with('-') && word != "-").filter(|word| word != "--") else {
        return Ok(None);
    };
    let (form, value) = if let Some(long) = word.strip_prefix("--") {
        let (written, value) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
        let name = written.replace('_', "-");
        let near = Vec::from_iter(forms(table).filter(|form| form.name.starts_with(&name)));
        let form = match (near.iter().find(|form| form.name == name), &near[..]) {
            (Some(form), _) | (None, [form]) => *form,
            (None, []) => return Ok(Some(Word::Unknown(format!("--{written}")))),
            (None, [one, other, ..]) => {
                return Err(format!("--{written} could be --{} or --{}; write it out", one.name, other.name));
            }
        };
        if value.is_some() && !form.takes_value {
            return Err(format!("--{} takes no value", form.name));
        }
        (form, value)
    } else {
        let mut rest = word[1..].chars();
        let letter = rest.next();
        let Some(form) = forms(table).find(|form| form.letter == letter) else {
            return Ok(Some(Word::Unknown(word.chars().take(2).collect())));
        };
        let rest = Some(rest.as_str()).filter(|rest| !rest.is_empty());
        if let Some(letters) = rest.filter(|_| !form.takes_value) {
            words.push_front(format!("-{letters}"));
        }
        (form, rest.filter(|_| form.takes_value))
    };
    let value = match value {
        Some(value) => value.to_owned(),
        None if form.needs_value => words.pop_front().ok_or_else(|| format!("--{} needs a value", form.name))?,
        None => String::new(),
    };
    Ok(Some(Word::Known(form.name, value)))
}
