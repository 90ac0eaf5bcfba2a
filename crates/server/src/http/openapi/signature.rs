//! What a handler's arguments say of its route.

use muster_model::Role;
use utoipa::{
    IntoParams,
    openapi::path::{Parameter, ParameterIn},
};

use crate::http::{
    State,
    access::{Admin, Caller, User, Viewer},
    query::{Path, Query},
};

pub struct Signature {
    /// The least that it takes. `None` takes any token.
    pub role: Option<Role>,
    pub query: Vec<Parameter>,
}

/// A handler's first argument. So no route that is described can do without a token.
pub trait Access {
    const ROLE: Option<Role>;
}

impl Access for Caller {
    const ROLE: Option<Role> = None;
}

impl Access for Viewer {
    const ROLE: Option<Role> = Some(Role::Viewer);
}

impl Access for User {
    const ROLE: Option<Role> = Some(Role::User);
}

impl Access for Admin {
    const ROLE: Option<Role> = Some(Role::Admin);
}

/// Its other arguments. The extractors of axum that refuse in plain text are left out on purpose.
pub trait Argument {
    fn query() -> Vec<Parameter> {
        Vec::new()
    }
}

impl Argument for State {}
impl Argument for axum::extract::Request {}
impl Argument for axum::http::HeaderMap {}
impl<T> Argument for Path<T> {}

impl<T: IntoParams> Argument for Query<T> {
    fn query() -> Vec<Parameter> {
        T::into_params(|| Some(ParameterIn::Query))
    }
}

pub trait Handler<Arguments> {
    fn signature(&self) -> Signature;
}

macro_rules! handlers {
    ($(($($argument:ident),+))+) => {$(
        impl<F, Answer, First: Access, $($argument: Argument),+> Handler<(First, $($argument),+)> for F
        where
            F: Fn(First, $($argument),+) -> Answer,
        {
            fn signature(&self) -> Signature {
                Signature { role: First::ROLE, query: [$($argument::query()),+].concat() }
            }
        }
    )+};
}

handlers!((A)(A, B)(A, B, C)(A, B, C, D));
