//! How the model's values lie in columns.

use std::borrow::Cow;

use muster_model::{FileId, JobState, Outcome, Role, TaskState};
use serde::{Serialize, de::DeserializeOwned};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Int,
    Bool,
    Text,
    Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// PostgreSQL wants to know of what.
    Null(Kind),
    Int(i64),
    Bool(bool),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

impl Value<'_> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Null(kind) => *kind,
            Self::Int(_) => Kind::Int,
            Self::Bool(_) => Kind::Bool,
            Self::Text(_) => Kind::Text,
            Self::Bytes(_) => Kind::Bytes,
        }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null(kind) => Value::Null(kind),
            Self::Int(number) => Value::Int(number),
            Self::Bool(truth) => Value::Bool(truth),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
        }
    }
}

/// What a statement takes.
pub trait Bind<'a> {
    const KIND: Kind;

    fn value(self) -> Value<'a>;
}

/// What a row gives. The error says what is wrong with the value.
pub trait Read: Sized {
    fn read(value: Value<'_>) -> Result<Self, String>;
}

pub struct Json<T>(pub T);

/// A value that is checked as it is read.
pub struct Checked<T>(pub T);

fn unexpected<T>(value: &Value<'_>) -> Result<T, String> {
    Err(match value {
        Value::Null(_) => "it is empty".to_owned(),
        _ => format!("it is of the wrong type ({:?})", value.kind()),
    })
}

macro_rules! integers {
    ($($number:ty),+) => {$(
        /// The databases' integers are signed. A number from outside that is too large must not fail a statement.
        impl<'a> Bind<'a> for $number {
            const KIND: Kind = Kind::Int;

            fn value(self) -> Value<'a> {
                Value::Int(i128::try_from(self).ok().and_then(|wide| wide.try_into().ok()).unwrap_or(i64::MAX))
            }
        }

        impl Read for $number {
            fn read(value: Value<'_>) -> Result<Self, String> {
                let Value::Int(number) = value else { return unexpected(&value) };
                i128::from(number).try_into().map_err(|_| format!("{number} is out of range"))
            }
        }
    )+};
}

integers!(u8, i32, u32, i64, u64, usize);

macro_rules! binds {
    ($($from:ty => $kind:ident, |$it:ident| $value:expr;)+) => {$(
        impl<'a> Bind<'a> for $from {
            const KIND: Kind = Kind::$kind;

            fn value(self) -> Value<'a> {
                let $it = self;
                Value::$kind($value)
            }
        }
    )+};
}

binds! {
    bool => Bool, |truth| truth;
    &'a str => Text, |text| text.into();
    &'a String => Text, |text| text.into();
    &'a [u8] => Bytes, |bytes| bytes.into();
    &'a Vec<u8> => Bytes, |bytes| bytes.into();
    [u8; 32] => Bytes, |hash| hash.to_vec().into();
}

impl<'a, T: Bind<'a>> Bind<'a> for Option<T> {
    const KIND: Kind = T::KIND;

    fn value(self) -> Value<'a> {
        self.map_or(Value::Null(T::KIND), T::value)
    }
}

impl<'a, T: Serialize> Bind<'a> for Json<T> {
    const KIND: Kind = Kind::Text;

    fn value(self) -> Value<'a> {
        Value::Text(serde_json::to_string(&self.0).expect("every record can be written as JSON").into())
    }
}

impl<T: Read> Read for Option<T> {
    fn read(value: Value<'_>) -> Result<Self, String> {
        if matches!(value, Value::Null(_)) { Ok(None) } else { T::read(value).map(Some) }
    }
}

impl Read for bool {
    fn read(value: Value<'_>) -> Result<Self, String> {
        match value {
            Value::Bool(truth) => Ok(truth),
            Value::Int(number) => Ok(number != 0),
            other => unexpected(&other),
        }
    }
}

impl Read for String {
    fn read(value: Value<'_>) -> Result<Self, String> {
        if let Value::Text(text) = value { Ok(text.into_owned()) } else { unexpected(&value) }
    }
}

impl Read for Vec<u8> {
    fn read(value: Value<'_>) -> Result<Self, String> {
        if let Value::Bytes(bytes) = value { Ok(bytes.into_owned()) } else { unexpected(&value) }
    }
}

impl Read for [u8; 32] {
    fn read(value: Value<'_>) -> Result<Self, String> {
        Vec::read(value)?.try_into().map_err(|_| "it is not a hash".to_owned())
    }
}

impl<T: DeserializeOwned> Read for Json<T> {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let Value::Text(text) = &value else { return unexpected(&value) };
        serde_json::from_str(text).map(Self).map_err(|error| error.to_string())
    }
}

macro_rules! from_code {
    ($($word:ty),+) => {$(
        impl Read for Checked<$word> {
            fn read(value: Value<'_>) -> Result<Self, String> {
                let code = u8::read(value)?;
                <$word>::from_code(code).map(Self).ok_or_else(|| format!("{code} is no known code"))
            }
        }
    )+};
}

from_code!(JobState, Outcome, Role, TaskState);

impl Read for Checked<FileId> {
    fn read(value: Value<'_>) -> Result<Self, String> {
        FileId::try_from(String::read(value)?).map(Self).map_err(|error| error.to_string())
    }
}

/// All the values of a statement.
pub trait Params<'a> {
    fn values(self) -> Vec<Value<'a>>;
}

/// For a row that is too long for a tuple.
macro_rules! params {
    ($($value:expr),+ $(,)?) => { vec![$($crate::sql::Bind::value($value)),+] };
}
pub(crate) use params;

impl<'a> Params<'a> for Vec<Value<'a>> {
    fn values(self) -> Self {
        self
    }
}

impl<'a, T: Bind<'a>, const N: usize> Params<'a> for [T; N] {
    fn values(self) -> Vec<Value<'a>> {
        self.map(T::value).into()
    }
}

macro_rules! tuples {
    ($(($($part:ident $place:tt),*))+) => {$(
        impl<'a, $($part: Bind<'a>),*> Params<'a> for ($($part,)*) {
            fn values(self) -> Vec<Value<'a>> {
                vec![$(self.$place.value()),*]
            }
        }
    )+};
}

tuples! {
    () (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5)
}
