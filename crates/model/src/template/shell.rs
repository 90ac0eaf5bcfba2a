//! Turns each `{{NAME}}` of a shell script into a reference to its variable, quoted as its place demands.
//!
//! No value ever enters the script. So where this scanner and a shell disagree, a value may be split into words or
//! be missing, but the shell does not parse it.

use std::mem;

use super::{INDEX, Values, name_at, placeholders, variable_name};

/// Bounds the recursion. Deeper text is left as it is.
const DEEPEST: usize = 100;
/// Each level of backticks doubles the backslashes in it, so it counts for more.
const BACKTICK_DEPTH: usize = 20;
/// No line of an escaped body can equal this, as every `$` there has a backslash before it or a brace after it.
const UNQUOTED_DELIMITER: &str = "_END_$_";
/// The keywords after which a shell still takes `case` and `esac` for keywords.
const BEFORE_A_KEYWORD: &[&str] =
    &["if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac", "{", "}", "!"];

/// A place where a value is not simply text.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    Arithmetic(String),
    /// `$'...'` is a quote to some shells and not to others.
    DollarQuote(String),
    TooDeep,
}

pub struct Rewritten {
    pub script: String,
    pub doubts: Vec<Doubt>,
}

pub fn rewrite(script: &str, values: &Values<'_>) -> Rewritten {
    let mut scanner = Scanner { rest: script, values, out: String::new(), doubts: Vec::new(), depth: 0 };
    if !scanner.has_placeholder(script) {
        return Rewritten { script: script.to_owned(), doubts: Vec::new() };
    }
    scanner.commands(false);
    Rewritten { script: scanner.out, doubts: scanner.doubts }
}

#[derive(Clone, Copy, PartialEq)]
enum Context {
    Bare,
    DoubleQuotes,
    HereDocument,
    /// The word of a `${x:-word}` that is itself quoted: `"` quotes, and `'` does not.
    QuotedWord,
    Arithmetic,
}

/// In a pattern a `)` closes nothing, and `case` is a word like any other.
enum InCase {
    BeforeSubject,
    BeforeIn,
    BeforePattern,
    Pattern,
    Commands,
}

struct HereDocument {
    delimiter: String,
    strips_tabs: bool,
    /// Such a one expands nothing, so it is turned into an unquoted one with an escaped body.
    quoted: bool,
}

struct Scanner<'a> {
    rest: &'a str,
    values: &'a Values<'a>,
    out: String,
    doubts: Vec<Doubt>,
    depth: usize,
}

fn ends_word(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>')
}

fn escaped(text: &str, special: &[char]) -> String {
    text.chars().flat_map(|c| special.contains(&c).then_some('\\').into_iter().chain([c])).collect()
}

impl<'a> Scanner<'a> {
    fn take(&mut self, bytes: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        taken
    }

    fn copy(&mut self, bytes: usize) {
        let taken = self.take(bytes);
        self.out.push_str(taken);
    }

    fn copy_char(&mut self) {
        self.copy(self.rest.chars().next().map_or(0, char::len_utf8));
    }

    fn copy_if(&mut self, prefix: &str) -> bool {
        let found = self.rest.starts_with(prefix);
        self.copy(if found { prefix.len() } else { 0 });
        found
    }

    fn length_until(&self, stop: impl Fn(char) -> bool) -> usize {
        self.rest.find(stop).unwrap_or(self.rest.len())
    }

    fn known_name<'t>(&self, text: &'t str) -> Option<&'t str> {
        name_at(text).filter(|name| self.values.get(name).is_some())
    }

    fn has_placeholder(&self, text: &str) -> bool {
        placeholders(text).any(|(_, name)| self.values.get(name).is_some())
    }

    fn take_placeholder(&mut self) -> Option<&'a str> {
        let name = self.known_name(self.rest)?;
        self.take(name.len() + "{{}}".len());
        Some(name)
    }

    /// Scans a text that the shell cuts out before it parses it.
    fn apart(&mut self, text: &str, levels: usize, scan: impl FnOnce(&mut Scanner<'_>)) -> String {
        let depth = self.depth + levels;
        let mut inner = Scanner { rest: text, values: self.values, out: String::new(), doubts: Vec::new(), depth };
        scan(&mut inner);
        self.doubts.append(&mut inner.doubts);
        inner.out
    }

    /// To the end of the text, or through the `)` of a `$(`.
    fn commands(&mut self, substitution: bool) {
        let mut waiting = Vec::new();
        // For each open `case`, where in it we are, and how many parentheses were open before it.
        let mut cases = Vec::<(InCase, usize)>::new();
        let (mut parentheses, mut starts_command) = (0usize, true);
        while let Some(next) = self.rest.chars().next() {
            let case = cases.last_mut().filter(|(_, open)| *open == parentheses).map(|(place, _)| place);
            if next == '#' {
                self.copy(self.length_until(|c| c == '\n'));
            } else if self.copy_if("\\\n") || self.copy_if("<<<") {
            } else if self.copy_if("<<") {
                waiting.push(self.here_operator());
            } else if ends_word(next) {
                self.copy_char();
                starts_command |= !matches!(next, ' ' | '\t' | '<' | '>');
                match (next, case) {
                    ('\n', _) => mem::take(&mut waiting).into_iter().for_each(|document| self.here_body(&document)),
                    (';', Some(place)) if self.rest.starts_with([';', '&']) => *place = InCase::BeforePattern,
                    ('(', Some(place @ InCase::BeforePattern)) => *place = InCase::Pattern,
                    (')', Some(place)) => *place = InCase::Commands,
                    ('(', _) => parentheses += 1,
                    (')', None) if parentheses == 0 && substitution => return,
                    (')', None) => parentheses = parentheses.saturating_sub(1),
                    _ => {}
                }
            } else {
                let word = self.word();
                match (word, case) {
                    (_, Some(place @ InCase::BeforeSubject)) => *place = InCase::BeforeIn,
                    (_, Some(place @ InCase::BeforeIn)) => *place = InCase::BeforePattern,
                    ("esac", Some(InCase::BeforePattern)) => (_, starts_command) = (cases.pop(), true),
                    (_, Some(place @ (InCase::BeforePattern | InCase::Pattern))) => *place = InCase::Pattern,
                    ("case", _) if starts_command => cases.push((InCase::BeforeSubject, parentheses)),
                    ("esac", _) if starts_command => drop(cases.pop()),
                    _ => {}
                }
                starts_command &= BEFORE_A_KEYWORD.contains(&word);
            }
        }
    }

    fn word(&mut self) -> &'a str {
        let start = self.rest;
        while self.rest.starts_with(|c| !ends_word(c)) {
            self.piece(Context::Bare);
        }
        &start[..start.len() - self.rest.len()]
    }

    fn through(&mut self, end: &str, context: Context) {
        while !self.rest.is_empty() && !self.copy_if(end) {
            self.piece(context);
        }
    }

    /// One character, placeholder, quote or expansion.
    fn piece(&mut self, context: Context) {
        if self.depth > DEEPEST {
            self.doubts.push(Doubt::TooDeep);
            return self.copy(self.rest.len());
        }
        self.depth += 1;
        let before_placeholder = self.rest.get(1..).and_then(|after| self.known_name(after)).is_some();
        if let Some(name) = self.take_placeholder() {
            self.reference(name, context);
        } else if before_placeholder && self.rest.starts_with(['\\', '$']) {
            // Neither may act on the reference. Outside quotes a backslash would have vanished anyway.
            let sign = self.take(1);
            if sign == "$" || context != Context::Bare {
                self.out.extend(["\\", sign]);
            }
        } else if self.copy_if("\\") {
            self.copy_char();
        } else if self.copy_if("$$") {
        } else if self.copy_if("$((") {
            self.arithmetic();
        } else if self.copy_if("$(") {
            self.commands(true);
        } else if self.copy_if("${") {
            self.parameter(context);
        } else if self.copy_if("`") {
            self.backticks(context);
        } else if context == Context::Bare && self.copy_if("$'") {
            self.single_quotes(true);
        } else if context == Context::Bare && self.copy_if("'") {
            self.single_quotes(false);
        } else if matches!(context, Context::Bare | Context::QuotedWord) && self.copy_if("\"") {
            self.through("\"", Context::DoubleQuotes);
        } else {
            self.copy_char();
        }
        self.depth -= 1;
    }

    fn reference(&mut self, name: &str, context: Context) {
        let variable = variable_name(name);
        if context == Context::Arithmetic && name != INDEX {
            self.doubts.push(Doubt::Arithmetic(name.to_owned()));
            // Bash would evaluate anything else, commands in it included.
            if self.values.get(name).is_none_or(|value| value.parse::<i64>().is_err()) {
                return self.out.push_str(&format!("${{MUSTER_ERROR?{variable} is not a whole number}}"));
            }
        }
        let quote = if matches!(context, Context::Bare | Context::QuotedWord) { "\"" } else { "" };
        self.out.extend([quote, "${", &variable, "}", quote]);
    }

    fn single_quotes(&mut self, after_dollar: bool) {
        while !self.rest.is_empty() && !self.copy_if("'") {
            match self.take_placeholder() {
                Some(name) => {
                    self.doubts.extend(after_dollar.then(|| Doubt::DollarQuote(name.to_owned())));
                    self.out.push('\'');
                    self.reference(name, Context::Bare);
                    self.out.push('\'');
                }
                None => self.copy_char(),
            }
        }
    }

    fn arithmetic(&mut self) {
        let mut open = 2;
        while open > 0 && !self.rest.is_empty() {
            open += i32::from(self.rest.starts_with('(')) - i32::from(self.rest.starts_with(')'));
            self.piece(Context::Arithmetic);
        }
    }

    /// After `${`. Quotes around the whole do not reach the pattern of `${x#pattern}`.
    fn parameter(&mut self, outer: Context) {
        self.copy(self.length_until(|c| !c.is_ascii_alphanumeric() && c != '_'));
        let is_offset = self.rest.strip_prefix(':').is_some_and(|after| !after.starts_with(['-', '=', '?', '+']));
        let context = match outer {
            _ if is_offset || self.rest.starts_with('[') => Context::Arithmetic,
            Context::Bare | Context::Arithmetic => outer,
            _ if self.rest.starts_with(['#', '%', '/']) => Context::Bare,
            _ => Context::QuotedWord,
        };
        self.through("}", context);
    }

    /// After the opening backtick. The shell strips one level of backslashes from the command before it parses it.
    fn backticks(&mut self, outer: Context) {
        let in_quotes = matches!(outer, Context::DoubleQuotes | Context::QuotedWord);
        let mut special: &[char] = if in_quotes { &['\\', '`', '$', '"'] } else { &['\\', '`', '$'] };
        let (mut command, mut chars) = (String::new(), self.rest.char_indices().peekable());
        let length = loop {
            match chars.next() {
                None => break self.rest.len(),
                Some((at, '`')) => break at,
                Some((_, '\\')) => command.push(chars.next_if(|(_, c)| special.contains(c)).map_or('\\', |(_, c)| c)),
                Some((_, c)) => command.push(c),
            }
        };
        if self.has_placeholder(&command) {
            // Shells differ on where `\"` is a quote in here, and agree on `"`. So only a script that has one gets more.
            if self.take(length).split("\\\\").all(|stretch| !stretch.contains("\\\"")) {
                special = &special[..3];
            }
            let rewritten = self.apart(&command, BACKTICK_DEPTH, |inner| inner.commands(false));
            self.out.push_str(&escaped(&rewritten, special));
        } else {
            self.copy(length);
        }
        self.copy_if("`");
    }

    /// After `<<`.
    fn here_operator(&mut self) -> HereDocument {
        let strips_tabs = self.copy_if("-");
        self.copy(self.length_until(|c| c != ' ' && c != '\t'));
        let (mut delimiter, mut quote, mut chars) = (String::new(), None, self.rest.char_indices());
        let length = loop {
            match (chars.next(), quote) {
                (None, _) => break self.rest.len(),
                (Some((at, c)), None) if ends_word(c) => break at,
                (Some((_, c @ ('\'' | '"'))), None) => quote = Some(c),
                (Some((_, '\\')), None) => delimiter.extend(chars.next().map(|(_, c)| c)),
                (Some((_, c)), Some(open)) if c == open => quote = None,
                (Some((_, c)), _) => delimiter.push(c),
            }
        };
        let written = self.take(length);
        let quoted = written != delimiter;
        self.out.push_str(if quoted { UNQUOTED_DELIMITER } else { written });
        HereDocument { delimiter, strips_tabs, quoted }
    }

    fn here_body(&mut self, document: &HereDocument) {
        let is_end = |line: &str| {
            let line = line.strip_suffix('\n').unwrap_or(line);
            document.delimiter == if document.strips_tabs { line.trim_start_matches('\t') } else { line }
        };
        let body = self.take(self.rest.split_inclusive('\n').take_while(|line| !is_end(line)).map(str::len).sum());
        let end = self.take(self.length_until(|c| c == '\n'));
        let body = if document.quoted { escaped(body, &['\\', '`', '$']) } else { body.to_owned() };
        let rewritten = self.apart(&body, 1, |inner| {
            while !inner.rest.is_empty() {
                inner.piece(Context::HereDocument);
            }
        });
        self.out.push_str(&rewritten);
        self.out.push_str(if document.quoted && !end.is_empty() { UNQUOTED_DELIMITER } else { end });
        self.copy_if("\n");
    }
}
