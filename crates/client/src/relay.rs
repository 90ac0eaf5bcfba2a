//! Requests that are passed on for a client in another language, which reads the answers itself.

use std::{collections::BTreeMap, io::Write, time::Duration};

use reqwest::Method;
use serde::Deserialize;

use crate::{Client, Error, transport::Request};

#[derive(Debug, Deserialize)]
pub struct Relayed {
    /// A `GET` otherwise. There is no body.
    post: bool,
    /// The segments after `/v1/`.
    path: Vec<String>,
    query: BTreeMap<String, String>,
    wait_ms: u32,
}

impl Client {
    /// Writes the answer's body, and gives Muster's own headers.
    pub async fn relay(&self, relayed: &Relayed, sink: &mut impl Write) -> Result<BTreeMap<String, String>, Error> {
        let segments: Vec<_> = relayed.path.iter().map(|segment| segment as &dyn ToString).collect();
        let request = Request::new(if relayed.post { Method::POST } else { Method::GET }, &segments);
        let request = relayed.query.iter().fold(request, |request, (name, value)| request.query(name, Some(value)));
        let answer = self.send(request.waiting(Duration::from_millis(relayed.wait_ms.into()))).await?;
        let own = answer.headers().iter().filter(|(name, _)| name.as_str().starts_with("muster-"));
        let own = own.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned()))).collect();
        answer.copy_to(sink).await?;
        Ok(own)
    }
}
