//! The node's logins to registries, where `docker login` keeps them.

use std::{
    env, fs,
    io::{self, Read, Write},
    path::PathBuf,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use base64::{
    Engine as _,
    engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE},
};
use serde_json::{Value, json};

use crate::{engine::one_line, reference::HUB};

const HUB_SERVER: &str = "https://index.docker.io/v1/";
const HELPER_DEADLINE: Duration = Duration::from_secs(30);
const MOST_HELPER_BYTES: u64 = 1 << 20;

/// The value of `X-Registry-Auth`. The file is read each time, since a login may have been renewed. No error quotes it.
pub fn header(registry: &str) -> Result<Option<String>, String> {
    let folder = env::var_os("DOCKER_CONFIG").filter(|it| !it.is_empty()).map(PathBuf::from);
    let Some(folder) = folder.or_else(|| Some(env::home_dir()?.join(".docker"))) else { return Ok(None) };
    let path = folder.join("config.json");
    let config = match fs::read(&path) {
        Ok(bytes) if bytes.trim_ascii().is_empty() => return Ok(None),
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|_| format!("{path:?} is not JSON"))?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(format!("cannot read {path:?}: {error}")),
    };
    Ok(login(&config, registry)?.map(|login| URL_SAFE.encode(login.to_string())))
}

fn login(config: &Value, registry: &str) -> Result<Option<Value>, String> {
    let server = if registry == HUB { HUB_SERVER } else { registry };
    let entry = |table: &str| config[table].as_object()?.iter().find(|(key, _)| host(key) == registry).map(|it| it.1);
    let helper = entry("credHelpers").unwrap_or(&config["credsStore"]).as_str().filter(|name| !name.is_empty());
    if let Some(helper) = helper
        && let Some(found) = ask(&format!("docker-credential-{helper}"), server)?
    {
        return Ok(Some(match found["Username"].as_str() {
            Some("<token>") => json!({"identitytoken": found["Secret"], "serveraddress": server}),
            user => json!({"username": user, "password": found["Secret"], "serveraddress": server}),
        }));
    }
    let Some(mut login) = entry("auths").filter(|entry| entry.is_object()).cloned() else { return Ok(None) };
    if let Some(auth) = login["auth"].take().as_str().filter(|auth| !auth.is_empty()) {
        let pair =
            STANDARD_NO_PAD.decode(auth.trim_end_matches('=')).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let pair = pair.as_deref().and_then(|pair| pair.split_once(':'));
        let (user, password) = pair.ok_or_else(|| format!("the saved login to {registry} is damaged"))?;
        (login["username"], login["password"]) = (user.into(), password.into());
    }
    login["serveraddress"] = server.into();
    Ok(Some(login))
}

/// Older files have whole URLs as keys.
fn host(key: &str) -> &str {
    let address = key.split_once("://").map_or(key, |(_, rest)| rest);
    match address.split_once('/').map_or(address, |(host, _)| host) {
        "index.docker.io" => HUB,
        host => host,
    }
}

/// `None` if the helper has no login for the server.
fn ask(program: &str, server: &str) -> Result<Option<Value>, String> {
    let mut command = Command::new(program);
    command.arg("get").env_remove("MUSTER_TOKEN").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().map_err(|error| format!("cannot run {program}: {error}"))?;
    // One that does not read it says so by its exit code.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(server.as_bytes()));
    let (stdout, (said, heard)) = (child.stdout.take(), mpsc::channel());
    let _ = thread::Builder::new()
        .spawn(move || said.send(stdout.and_then(|stdout| io::read_to_string(stdout.take(MOST_HELPER_BYTES)).ok())));
    let give_up_at = Instant::now() + HELPER_DEADLINE;
    let text = heard.recv_timeout(HELPER_DEADLINE).ok().flatten().unwrap_or_default();
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < give_up_at {
        thread::sleep(Duration::from_millis(5));
    }
    let Ok(Some(status)) = child.try_wait() else {
        let _ = child.kill().and_then(|()| child.wait());
        return Err(format!("{program} did not answer within {HELPER_DEADLINE:?}"));
    };
    match status.success() {
        true => serde_json::from_str(&text).map(Some).map_err(|_| format!("{program} did not print JSON")),
        false if text.contains("credentials not found") => Ok(None),
        false if text.contains("Secret") => Err(format!("{program} failed with {status}")),
        false => Err(one_line(&format!("{program} failed with {status} {text}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_gets_its_own_login_and_no_other() {
        let config = json!({"auths": {
            HUB_SERVER: {"auth": "aHViOmE6Yg=="},
            "https://r.example/v2/": {"identitytoken": "t"},
            "broken.example": {"auth": "?"},
        }});

        let hub = login(&config, HUB).unwrap().unwrap();
        assert_eq!([&hub["username"], &hub["password"], &hub["serveraddress"]], ["hub", "a:b", HUB_SERVER]);
        assert_eq!(login(&config, "r.example").unwrap().unwrap()["identitytoken"], "t");
        assert_eq!(login(&config, "r.example:5000"), Ok(None));
        assert!(login(&config, "broken.example").unwrap_err().contains("damaged"));
    }
}
