//! Statements and values, as PostgreSQL takes and gives them.

use std::{borrow::Cow, fmt::Write};

use bytes::BytesMut;
use tokio_postgres::{
    Row,
    types::{IsNull, ToSql, Type, to_sql_checked},
};

use crate::{
    Result,
    sql::{Kind, Value},
};

/// PostgreSQL's text cannot hold NUL, which a task or a user can put into a reason, a name or a log.
const ESCAPE: char = '\u{1}';

pub fn statement(sql: &str) -> String {
    let mut parts = sql.split(" INDEXED BY ");
    let start = parts.next();
    let after_names = parts.map(|part| part.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '_'));
    let plain: String = start.into_iter().chain(after_names).collect();

    let mut parts = plain.split('?');
    let mut numbered = parts.next().unwrap_or_default().to_owned();
    for (place, part) in (1..).zip(parts) {
        let has_number = part.starts_with(|c: char| c.is_ascii_digit());
        let _ = if has_number { write!(numbered, "${part}") } else { write!(numbered, "${place}{part}") };
    }
    numbered
}

pub fn single(kind: Kind) -> Type {
    match kind {
        Kind::Int => Type::INT8,
        Kind::Bool => Type::BOOL,
        Kind::Text => Type::TEXT,
        Kind::Bytes => Type::BYTEA,
    }
}

pub fn array(kind: Kind) -> Type {
    match kind {
        Kind::Int => Type::INT8_ARRAY,
        Kind::Bool => Type::BOOL_ARRAY,
        Kind::Text => Type::TEXT_ARRAY,
        Kind::Bytes => Type::BYTEA_ARRAY,
    }
}

fn escaped(text: &str) -> Cow<'_, str> {
    if !text.contains([ESCAPE, '\0']) {
        return text.into();
    }
    text.replace(ESCAPE, "\u{1}1").replace('\0', "\u{1}0").into()
}

fn unescaped(text: &str) -> Cow<'_, str> {
    if !text.contains(ESCAPE) {
        return text.into();
    }
    text.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}").into()
}

impl ToSql for Value<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Null(_) => Ok(IsNull::Yes),
            Self::Int(number) => number.to_sql_checked(kind, out),
            Self::Bool(truth) => truth.to_sql_checked(kind, out),
            Self::Text(text) => escaped(text).to_sql_checked(kind, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

pub fn value(row: &Row, column: usize) -> Result<Value<'_>> {
    let value = match row.columns().get(column).map(|column| column.type_()) {
        Some(&Type::INT8) => row.try_get::<_, Option<i64>>(column)?.map(Value::Int),
        Some(&Type::INT4) => row.try_get::<_, Option<i32>>(column)?.map(|number| Value::Int(number.into())),
        Some(&Type::BOOL) => row.try_get::<_, Option<bool>>(column)?.map(Value::Bool),
        Some(&Type::BYTEA) => row.try_get::<_, Option<&[u8]>>(column)?.map(|bytes| Value::Bytes(bytes.into())),
        _ => row.try_get::<_, Option<&str>>(column)?.map(|text| Value::Text(unescaped(text))),
    };
    Ok(value.unwrap_or(Value::Null(Kind::Int)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_numbered_and_hints_dropped() {
        assert_eq!(statement("FROM t INDEXED BY t_by_a\nWHERE a = ? AND b = ?"), "FROM t\nWHERE a = $1 AND b = $2");
        assert_eq!(statement("?2 IS NULL OR a = ?2 LIMIT ?11"), "$2 IS NULL OR a = $2 LIMIT $11");
    }

    #[test]
    fn any_text_comes_back() {
        let letters = ["", "\0", "\u{1}", "0", "1"];
        for word in 0..letters.len().pow(4) {
            let text: String = (0..4).map(|place| letters[word / letters.len().pow(place) % letters.len()]).collect();
            let stored = escaped(&text);
            assert!(!stored.contains('\0') && unescaped(&stored) == text, "{text:?}");
        }
    }
}
