//! Asks a cloud's metadata service whether this machine is about to be taken away.

use std::time::Duration;

use muster_model::Platform;
use reqwest::{Client, RequestBuilder, StatusCode, redirect};
use serde_json::Value;

use crate::remote::cause_of;

/// The same in all three clouds.
const USUAL_URL: &str = "http://169.254.169.254";
/// GCE and Azure give only 30 s.
const PAUSE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
/// Azure switches its events on at the first call, which can take two minutes.
const FIRST_PATIENCE: Duration = Duration::from_secs(150);
const LARGEST_BODY: usize = 1 << 20;

type Look = Result<Option<String>, String>;

struct Service {
    client: Client,
    url: String,
    /// EC2's session token, or the machine's name in Azure. It is asked for again after any trouble.
    learnt: Option<String>,
    has_answered: bool,
}

/// Ends only with a notice, or if there is nothing to ask.
pub async fn notice(platform: Platform, url: Option<String>) -> Option<String> {
    let client =
        client().inspect_err(|cause| tracing::warn!("cannot watch for notices of {platform}: {cause}")).ok()?;
    let url = url.as_deref().unwrap_or(USUAL_URL).trim_end_matches('/').to_owned();
    let (mut service, mut is_troubled) = (Service { client, url, learnt: None, has_answered: false }, false);
    loop {
        let look = match platform {
            Platform::Ec2 => service.ec2().await,
            Platform::Gce => service.gce().await,
            Platform::Azure => service.azure().await,
            Platform::Kubernetes => return None,
        };
        match &look {
            Ok(Some(notice)) => return Some(notice.clone()),
            Ok(None) if is_troubled => tracing::info!("the metadata service answers again"),
            Err(cause) if !is_troubled => {
                tracing::warn!("cannot ask {} for notices of {platform}: {cause}; trying on", service.url);
            }
            _ => {}
        }
        is_troubled = look.is_err();
        service.has_answered |= !is_troubled;
        service.learnt.take_if(|_| is_troubled);
        tokio::time::sleep(PAUSE).await;
    }
}

/// The services speak plain HTTP, so it needs no roots, which the machine may lack.
fn client() -> Result<Client, String> {
    muster_trust::install_default_crypto();
    let builder = Client::builder().no_proxy().redirect(redirect::Policy::none()).tls_certs_only([]);
    builder.connect_timeout(PATIENCE).timeout(PATIENCE).build().map_err(cause_of)
}

async fn fetch(request: RequestBuilder) -> Result<(StatusCode, String), String> {
    let (mut response, mut body) = (request.send().await.map_err(cause_of)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(cause_of)? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_BODY {
            return Err("its answer is too long".to_owned());
        }
    }
    Ok((response.status(), String::from_utf8_lossy(&body).trim().to_owned()))
}

fn body_of((status, body): (StatusCode, String)) -> Result<String, String> {
    if status == StatusCode::OK { Ok(body) } else { Err(format!("it answers {status}")) }
}

fn json(body: &str) -> Result<Value, String> {
    serde_json::from_str(body).map_err(|error| format!("its answer is not JSON: {error}"))
}

impl Service {
    fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url))
    }

    async fn learn(&mut self, request: RequestBuilder) -> Result<String, String> {
        match &self.learnt {
            Some(known) => Ok(known.clone()),
            None => Ok(self.learnt.insert(body_of(fetch(request).await?)?).clone()),
        }
    }

    async fn ec2(&mut self) -> Look {
        let is_old = self.learnt.is_some();
        let session = self.client.put(format!("{}/latest/api/token", self.url)).body("");
        let token = self.learn(session.header("X-aws-ec2-metadata-token-ttl-seconds", "21600")).await?;
        let request = self.get("/latest/meta-data/spot/instance-action").header("X-aws-ec2-metadata-token", token);
        match fetch(request).await? {
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (StatusCode::UNAUTHORIZED, _) if is_old => {
                self.learnt = None;
                Ok(None)
            }
            answer => {
                let notice = json(&body_of(answer)?)?;
                let (action, time) =
                    notice["action"].as_str().zip(notice["time"].as_str()).ok_or("it names no action")?;
                Ok(Some(format!("EC2 will {action} this spot instance at {time}")))
            }
        }
    }

    async fn gce(&self) -> Look {
        let request = self.get("/computeMetadata/v1/instance/preempted").header("Metadata-Flavor", "Google");
        Ok((body_of(fetch(request).await?)? == "TRUE").then(|| "Compute Engine has preempted this instance".to_owned()))
    }

    /// The neighbours' events show too. A freeze is only a pause, and after a reboot the machine is back.
    async fn azure(&mut self) -> Look {
        let patience = if self.has_answered { PATIENCE } else { FIRST_PATIENCE };
        let own = self.get("/metadata/instance/compute/name?api-version=2021-02-01&format=text");
        let name = self.learn(own.header("Metadata", "true")).await?;
        let request = self.get("/metadata/scheduledevents?api-version=2020-07-01").header("Metadata", "true");
        let document = json(&body_of(fetch(request.timeout(patience)).await?)?)?;
        let is_own = |resource: &Value| resource.as_str().is_some_and(|it| it.eq_ignore_ascii_case(&name));
        let events = document["Events"].as_array().into_iter().flatten();
        let own = events.filter(|event| event["Resources"].as_array().is_some_and(|all| all.iter().any(is_own)));
        let kind = own.filter_map(|it| it["EventType"].as_str()).find(|kind| ["Preempt", "Terminate"].contains(kind));
        Ok(kind.map(|kind| format!("Azure has scheduled the event {kind} for this machine")))
    }
}
