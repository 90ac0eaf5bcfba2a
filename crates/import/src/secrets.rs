//! Text that plainly holds a secret, by the name beside it or by its own form.

use std::{borrow::Cow, sync::LazyLock};

use muster_model::blank;
use regex_automata::{Input, meta::Regex, util::syntax};

const ANYWHERE: &[&str] = &["password", "passwd", "passphrase", "apikey", "secretkey", "accesskey", "connectionstring"];
const LAST_WORDS: &[&str] =
    &["token", "secret", "pass", "pw", "credential", "credentials", "creds", "sas", "pat", "auth"];
/// Before `key`, these make it something else.
const OTHER_KEYS: &[&str] = &["public", "ssh", "sort", "metric", "cache", "text", "label", "input", "output", "data"];
/// Before `token`, these make it a word of a language model.
const OTHER_TOKENS: &[&str] =
    &["eos", "bos", "pad", "unk", "sep", "cls", "mask", "per", "stop", "start", "placeholder", "initializer"];
/// Before `key`, these make it a secret whatever its value.
const SECRET_KEYS: &[&str] = &[
    "api",
    "access",
    "account",
    "admin",
    "app",
    "auth",
    "client",
    "crypt",
    "deploy",
    "encryption",
    "licence",
    "license",
    "master",
    "pass",
    "private",
    "sas",
    "service",
    "session",
    "shared",
    "signing",
    "storage",
    "subscription",
];
const FOLDERS: &[&str] =
    &["~/", "./", "../", "/etc/", "/home/", "/root/", "/run/", "/var/", "/mnt/", "/opt/", "/srv/", "/tmp/", "/usr/"];
const FILE_ENDINGS: &[&str] =
    &["json", "yaml", "yml", "toml", "txt", "pem", "key", "crt", "p12", "pfx", "env", "cfg", "conf", "ini", "token"];
const PLACES: &[&str] = &["file", "path", "dir", "stdin", "name", "id"];
/// What these words name looks random, and is public.
const DIGESTS: &[&str] = &["hash", "sha", "md", "digest", "checksum", "fingerprint", "public", "pub", "uid", "ids"];

const VALUE: &str = r#"(\\?"[^"]*"|'[^']*'|[^\s"';&|)]+)"#;

fn regex(patterns: &[&str]) -> Regex {
    let mut builder = Regex::builder();
    builder.syntax(syntax::Config::new().unicode(false).utf8(false));
    builder.build_many(patterns).expect("the patterns are valid")
}

/// A name, and the value that it is given.
static NAMED: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        regex(&[&format!(r#"([\w.-]+)(?:=|["']:\s*|\s=\s){VALUE}"#)]),
        regex(&[&format!(r"(?:^|\s)--([\w-]+)[ \t]+{}", VALUE.replace(r"|[^\s", r#"|[^\s"';&|)-][^\s"#))]),
        regex(&[&format!(r"\sset[ \t]+([\w.-]+)[ \t]+{VALUE}")]),
        regex(&[r"\$\{(\w+):?[-=]([^}]+)\}"]),
    ]
});

/// The first group is a secret whatever its name.
static FORMS: LazyLock<Regex> = LazyLock::new(|| {
    regex(&[
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*-----|$))",
        r#"://[^\s/:@"']*:([^\s/"']+)@"#,
        r"https?://([\w-]{20,})@",
        r#"[?&](?i:sig|signature|x-amz-signature|x-goog-signature)=([^\s&"']+)"#,
        r#"(?i:authorization: *(?:\w+ +)?|bearer +|(?:api-key|-token): *)([^\s"']{6,})"#,
        r"\b((?:AKIA|ASIA)[0-9A-Z]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.eyJ[\w.-]+)",
        r"\b((?:gh[pousr]_|hf_)[A-Za-z0-9]{20,}|(?:github_pat_|glpat-|sk-|xox[abprs]-|muster1_)[\w-]{20,})",
        r"\b((?:[sr]k_live_|npm_|gsk_|r8_)[A-Za-z0-9]{24,}|dapi[0-9a-f]{32}|SG\.[\w-]{22}\.[\w-]{43})",
        r"\b((?:dckr_pat_|pypi-Ag|ya29\.|GOCSPX-|hvs\.CAE|nvapi-|tskey-|wandb_v1_|AGE-SECRET-KEY-)[\w-]{20,})",
        // A client secret of Azure's, and the key of a storage account. After a `-`, the latter is a package's hash.
        r"([\w~.-]{3}\dQ~[\w~.-]{31,34})",
        r#"(?:^|[\s"'=:])([A-Za-z0-9+/]{86}==)"#,
        r#"\b(?:accountKey|sasToken) +([^\s"']+)"#,
        r"hooks\.slack\.com/services/([\w/]+)",
        &format!(r"(?:\blogin|sshpass)\b[^\n;&|]*?\s-p[ =]?{VALUE}"),
        &format!(r"\bmysql\w*\s(?:[^\n;&|]*?\s)?-p{VALUE}"),
        &format!(r"\becho\s+{VALUE}\s*\|[^\n;&|]*--password-stdin"),
        r#"\bcurl\b[^\n;&|]*?\s(?:-u|--user)[ =]?["']?[^\s:]+:([^\s"']+)"#,
        r#"\bwandb login (?:--\S+ )*["']?(\w[\w-]{15,})"#,
    ])
});

/// What stands in the place of a secret.
pub(crate) fn mark(name: Option<&str>) -> String {
    let what = name.map_or("a secret".to_owned(), |name| format!("the secret for {name}"));
    blank::mark(&format!("{what}, which was not copied; see muster secret"))
}

/// Whether a variable's value must not be copied.
pub fn is_secret(name: &str, value: &str) -> bool {
    is_secret_setting(name, value) || is_random(name, value) || !is_digest(name, value) && hide(value) != value
}

/// Whether the name says so, and the value is no ordinary one.
pub(crate) fn is_secret_setting(name: &str, value: &str) -> bool {
    literal(value).is_some_and(|value| names_a_secret(name, value))
}

/// Choices such as `class_token: [learned, mean]` are short words, so for those only a name that is sure counts.
pub(crate) fn is_secret_choice(name: &str, value: &str) -> bool {
    let is_sure = names_a_secret(name, "1");
    is_secret_setting(name, value) && (is_sure || value.len() >= 16)
}

/// Whether a path is where credentials are usually kept.
pub(crate) fn is_secret_file(path: &str) -> bool {
    let parts =
        [".ssh", ".aws", ".azure", "gcloud", ".kube", ".docker", ".netrc", ".env", "token", "id_rsa", "id_ed25519"];
    let path = path.to_ascii_lowercase();
    let is_named = |part: &str| parts.contains(&part) || part.contains("credential") || part.contains("secret");
    !path.ends_with(".pub")
        && (path.split('/').any(is_named) || [".pem", ".key", ".pfx"].iter().any(|end| path.ends_with(end)))
}

/// `key`, `token` and `pass` have other meanings too, which a small number or a plain word gives away.
fn names_a_secret(name: &str, value: &str) -> bool {
    let is_number = |longest: usize| value.len() <= longest && value.parse::<f64>().is_ok();
    let is_word = |word: &str| word.len() <= 12 && word.chars().all(|c| c.is_ascii_lowercase());
    let is_field = value.len() <= 24 && value.split(['_', '.', '/']).all(is_word);
    let spaced = spaced(name);
    let words = Vec::from_iter(spaced.split_whitespace());
    match words[..] {
        _ if name.starts_with('/') => false,
        [.., last] if PLACES.contains(&last) => false,
        _ if ANYWHERE.iter().any(|part| words.concat().contains(part)) || words.contains(&"secret") => true,
        _ if [".json", ".yaml", ".yml", ".toml", ".pem"].iter().any(|ending| value.ends_with(ending)) => false,
        [.., before, "key"] if SECRET_KEYS.contains(&before) => true,
        [.., before, "key"] => !(OTHER_KEYS.contains(&before) || is_field || is_number(6)),
        [.., before, "token"] => !(OTHER_TOKENS.contains(&before) || is_number(6)),
        _ if is_number(3) => false,
        [_, .., "pwd"] => true,
        [.., last] => LAST_WORDS.contains(&last) || last.ends_with("token") || last.ends_with("secret"),
        [] => false,
    }
}

/// The words of a name in any style, in lower case.
fn spaced(name: &str) -> String {
    let mut spaced = String::new();
    for (before, c) in " ".chars().chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_ascii_lowercase() && c.is_ascii_uppercase()).then_some(' '));
        spaced.push(if c.is_ascii_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
    }
    spaced
}

/// Whether a variable holds a long, random mix of capitals, small letters and digits. A long run of hexadecimal digits
/// speaks against it, as a key of that form cannot be told from a commit or an id.
fn is_random(name: &str, value: &str) -> bool {
    let bytes = literal(value).unwrap_or_default().trim_end_matches('=').as_bytes();
    let kinds = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit];
    let kind = |byte: u8| kinds.iter().position(|is| is(&byte));
    // A capital and then a small letter is how words start.
    let is_jump = |pair: &&[u8]| matches!((kind(pair[0]), kind(pair[1])), (Some(one), Some(next)) if one != next && (one, next) != (0, 1));
    let signs = Vec::from_iter(bytes.iter().filter(|byte| !byte.is_ascii_alphanumeric()));
    let is_id = |part: &[u8]| part.len() >= 12 && part.iter().all(u8::is_ascii_hexdigit);
    bytes.len() >= 32
        && !bytes.split(|byte| !byte.is_ascii_alphanumeric()).any(is_id)
        && kinds.iter().all(|is| bytes.iter().any(is))
        && signs.len() * 8 <= bytes.len()
        && signs.iter().all(|sign| b"+/_-".contains(sign))
        && bytes.windows(2).filter(is_jump).count() * 10 >= bytes.len() * 3
        && !has_word(name, PLACES)
        && !has_word(name, DIGESTS)
}

/// In base64, a SHA-512 has the form of a storage account's key.
fn is_digest(name: &str, value: &str) -> bool {
    has_word(name, DIGESTS) && value.len() == 88 && value.ends_with("==")
}

fn has_word(name: &str, words: &[&str]) -> bool {
    spaced(name).split_whitespace().any(|word| words.contains(&word))
}

/// The value's own text, unless it is a switch, a file that holds the secret, or a variable that does.
fn literal(value: &str) -> Option<&str> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_quoted_text = value.starts_with('\'');
    let mut value = value.trim_matches(['"', '\'', '\\']);
    // Of `${NAME:-default}`, the default.
    while let Some(inside) = value.strip_prefix("${") {
        let operator = inside.trim_start_matches(is_name).trim_start_matches(':');
        value = operator.strip_prefix(['-', '=', '+'])?.trim_end_matches('}').trim_matches(['"', '\'', '\\']);
    }
    let after_variable = value.strip_prefix('$').map(|name| name.trim_start_matches(is_name));
    let is_variable = value.starts_with("$(") || !is_quoted_text && after_variable == Some("");
    let is_file = FOLDERS.iter().any(|folder| value.starts_with(folder))
        || !is_quoted_text && after_variable.is_some_and(|rest| rest.starts_with("/."))
        || value.starts_with(['/', '.', '$'])
            && value.contains('/')
            && value.rsplit_once('.').is_some_and(|(_, ending)| FILE_ENDINGS.contains(&ending));
    let is_switch = ["", "true", "false", "yes", "no", "none", "0", "1"].contains(&&*value.to_ascii_lowercase());
    let is_other = is_variable || is_file || is_switch || value.starts_with(['`', '<']) || value.starts_with("{{");
    (!is_other).then_some(value)
}

/// The text with a mark for each secret in it.
pub fn hide(text: &str) -> Cow<'_, str> {
    let mut spans = Vec::new();
    for regex in &*NAMED {
        let (mut found, mut from) = (regex.create_captures(), 0);
        loop {
            regex.search_captures(&Input::new(text).range(from..), &mut found);
            let (Some(name), Some(value)) = (found.get_group(1), found.get_group(2)) else { break };
            // `gcloud secrets versions access --secret=NAME` fetches one.
            let is_reference = text[name].trim_start_matches('-') == "secret" && text.contains("gcloud secrets");
            let (name, given) = (&text[name], &text[value]);
            let is_variable = !name.contains(char::is_lowercase);
            let is_hidden = !is_reference && is_secret_setting(name, given) || is_variable && is_random(name, given);
            spans.extend(is_hidden.then_some((value.range(), Some(name))));
            // A harmless value can hold another name, as in `--env=TOKEN=...`.
            from = if is_hidden { value.end } else { value.start };
        }
    }
    let forms = FORMS.captures_iter(text).filter_map(|found| found.get_group(1));
    let before = |at: usize| text[..at].rsplit(|c: char| c.is_whitespace() || c == ';').next().unwrap_or_default();
    let forms = forms.filter(|span| literal(&text[*span]).is_some() && !is_digest(before(span.start), &text[*span]));
    spans.extend(forms.map(|span| (span.range(), None)));
    if spans.is_empty() {
        return Cow::Borrowed(text);
    }
    spans.sort_by_key(|(span, _)| span.start);
    let (mut hidden, mut done) = (String::new(), 0);
    for (span, name) in spans {
        if span.start >= done {
            hidden = hidden + &text[done..span.start] + &mark(name);
        }
        done = done.max(span.end);
    }
    Cow::Owned(hidden + &text[done..])
}
