//! The provider `ec2` against moto, and the agent's watch for the notices of every cloud.
#![cfg(feature = "ec2")]

#[macro_use]
#[path = "../clouds/mod.rs"]
mod clouds;
mod calls;
mod moto;
mod notices;
mod proxy;

stories!(proxy::Ec2);
