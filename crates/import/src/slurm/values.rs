//! The values of options, in Slurm's spellings. A bare time is minutes there, and a bare size is MiB.

use std::str::FromStr;

use crate::secrets;

/// Bounds the products of counts and sizes.
const LARGEST_COUNT: u32 = 1_000_000;
const LARGEST_MIB: u64 = 1 << 30;
/// The signals that can be asked for, with their numbers on Linux.
pub const SIGNALS: [(&str, i32); 9] = [
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("USR1", 10),
    ("USR2", 12),
    ("ALRM", 14),
    ("TERM", 15),
    ("URG", 23),
    ("XCPU", 24),
];

pub fn whole(text: &str) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number| *number <= LARGEST_COUNT);
    number.ok_or_else(|| format!("{text:?} is not a whole number of at most {LARGEST_COUNT}"))
}

pub fn count(text: &str) -> Result<u32, String> {
    Some(whole(text)?).filter(|count| *count > 0).ok_or_else(|| "the least is 1".to_owned())
}

/// The least of `4`, `2-8`, `2-8:2` or `2,4,8`.
pub fn nodes(text: &str) -> Result<u32, String> {
    let bounds = text.split(':').next().unwrap_or_default().split(['-', ',']);
    bounds.map(count).try_fold(u32::MAX, |least, count| Ok(least.min(count?)))
}

/// In seconds. `None` is no limit.
pub fn time(text: &str) -> Result<Option<u64>, String> {
    if ["-1", "infinite", "unlimited"].contains(&&*text.to_ascii_lowercase()) {
        return Ok(None);
    }
    let malformed = || format!("{text:?} is not a time; write M, M:S, H:M:S, D-H, D-H:M or D-H:M:S");
    let number = |digits: &str| digits.parse::<u32>().map(u64::from).map_err(|_| malformed());
    let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let parts = clock.split(':').map(number).collect::<Result<Vec<_>, _>>()?;
    let units: &[u64] = match (days, parts.len()) {
        (None, 1 | 2) => &[60, 1],
        (_, 1..=3) => &[3600, 60, 1],
        _ => return Err(malformed()),
    };
    let clock: u64 = parts.iter().zip(units).map(|(part, unit)| part * unit).sum();
    Ok(Some(days.map_or(Ok(0), number)? * 86_400 + clock).filter(|seconds| *seconds > 0))
}

/// In MiB.
pub fn memory(text: &str) -> Result<u64, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let number = digits.parse::<u32>().ok().map(u64::from);
    let mib = number.and_then(|number| match unit.to_ascii_uppercase().as_str() {
        "K" | "KB" | "KIB" => Some(number.div_ceil(1024)),
        "" | "M" | "MB" | "MIB" => Some(number),
        "G" | "GB" | "GIB" => Some(number << 10),
        "T" | "TB" | "TIB" => Some(number << 20),
        _ => None,
    });
    mib.filter(|mib| *mib <= LARGEST_MIB)
        .ok_or_else(|| format!("{text:?} is not a size; write a whole number with K, M, G or T, of at most 1024T"))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpus {
    pub model: Option<String>,
    pub count: u32,
}

/// `2`, `a100:2` or `a100`.
pub fn gpus(text: &str) -> Result<Gpus, String> {
    if text.contains(',') {
        return Err("a job takes GPUs of one model; name only one".to_owned());
    }
    Ok(match text.rsplit_once(':') {
        Some((model, count)) => Gpus { model: Some(model.to_owned()), count: whole(count)? },
        None if text.contains(char::is_alphabetic) => Gpus { model: Some(text.to_owned()), count: 1 },
        None => Gpus { model: None, count: whole(text)? },
    })
}

/// The GPUs in a list such as `gpu:a100:2,nvme:1`, and whether it names anything else.
pub fn gres(text: &str) -> Result<(Option<Gpus>, bool), String> {
    let (mut found, mut has_others) = (Vec::new(), false);
    for item in text.split(',').filter(|item| !item.eq_ignore_ascii_case("none")) {
        let item = item.trim_start_matches("gres:").trim_start_matches("gres/");
        match item.split_once(':').unwrap_or((item, "1")) {
            ("gpu", rest) => found.push(rest),
            _ => has_others = true,
        }
    }
    Ok(((!found.is_empty()).then(|| gpus(&found.join(","))).transpose()?, has_others))
}

/// The ids in `afterok:1:2,afterok:3`. `None` if it asks for anything else.
pub fn successes(text: &str) -> Option<Vec<u64>> {
    let lists = text.split(',').map(|part| part.strip_prefix("afterok:")).collect::<Option<Vec<_>>>()?;
    lists.iter().flat_map(|list| list.split(':')).map(|id| id.parse().ok()).collect()
}

/// `--signal`: a signal that comes some time before the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Warning {
    pub signal: i32,
    pub seconds_before: u32,
    /// For the script's shell, and not for what `srun` started.
    pub is_for_the_shell: bool,
}

impl FromStr for Warning {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (whom, rest) = text.split_once(':').unwrap_or(("", text));
        let (name, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
        let name = name.to_ascii_uppercase();
        let known = SIGNALS
            .iter()
            .find(|(known, number)| name.trim_start_matches("SIG") == *known || name.parse() == Ok(*number));
        let Some(&(_, signal)) = known.filter(|_| whom.chars().all(|c| "BRbr".contains(c))) else {
            let names = SIGNALS.map(|(name, _)| name).join(", ");
            return Err(format!("{text:?} is not [B:]SIGNAL[@SECONDS] with one of {names}"));
        };
        Ok(Self { signal, seconds_before: whole(seconds)?, is_for_the_shell: whom.contains(['B', 'b']) })
    }
}

/// `--export`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    /// The caller's variables that go along, if not all do.
    pub only: Option<Vec<String>>,
    /// Those that are named without a value, also beside `ALL`.
    pub named: Vec<String>,
    pub set: Vec<(String, String)>,
    /// Those of `named` that follow a secret and look like no variable. A comma in its value would make such an item.
    pub doubted: Vec<String>,
    /// Not even `PATH` goes along.
    pub is_nil: bool,
}

pub fn export(text: &str) -> Export {
    let (mut names, mut set, mut is_all) = (Vec::new(), Vec::<(String, String)>::new(), false);
    let mut doubted = Vec::new();
    for item in items(text) {
        match item.split_once('=') {
            Some((name, value)) => set.push((name.to_owned(), value.to_owned())),
            None if item.eq_ignore_ascii_case("all") => is_all = true,
            None if item.eq_ignore_ascii_case("none") || item.eq_ignore_ascii_case("nil") => {}
            None => {
                let follows_a_secret = || set.last().is_some_and(|(name, value)| secrets::is_secret(name, value));
                doubted.extend((!is_usual_name(item) && follows_a_secret()).then(|| item.to_owned()));
                names.push(item.to_owned());
            }
        }
    }
    let is_nil = items(text).any(|item| item.eq_ignore_ascii_case("nil"));
    Export { only: (!is_all).then(|| names.clone()), named: names, set, doubted, is_nil }
}

pub(super) fn is_usual_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

/// A comma in quotes is text, as is a quote that is never closed. Only quotes around a whole item are taken off.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let (mut open, mut rest) = (None, list);
    let items = list.split(move |c: char| {
        rest = &rest[c.len_utf8()..];
        open = match (open, c) {
            (None, '"' | '\'') if rest.contains(c) => Some(c),
            _ => open.filter(|quote| *quote != c),
        };
        c == ',' && open.is_none()
    });
    let bare = items.map(|item| {
        ['"', '\''].iter().find_map(|&quote| item.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(item)
    });
    bare.filter(|item| !item.is_empty())
}
