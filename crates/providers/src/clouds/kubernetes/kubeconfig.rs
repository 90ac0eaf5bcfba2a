//! Finds the API server and the credentials as `kubectl` does. Files are read afresh each time, since they rotate.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use muster_model::cloud::{Cloud, read_document};
use serde_json::{Value, json};

use crate::{
    clouds::{
        json::{items, text},
        web::variable,
    },
    program,
};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const REREAD_AFTER: Duration = Duration::from_secs(60);
const LONGEST_LIFE: Duration = Duration::from_secs(60 * 60);

/// It holds secrets, and so has no `Debug`.
#[derive(Default)]
pub struct Access {
    pub server: String,
    pub namespace: Option<String>,
    /// As PEM. `None` is the system's roots.
    pub authority: Option<Vec<u8>>,
    pub skips_verification: bool,
    pub proxy: Option<String>,
    pub is_in_cluster: bool,
    pub token: Option<String>,
    /// A certificate and its key, as PEM.
    pub identity: Option<Vec<u8>>,
    pub life: Duration,
}

/// A cluster, a context or a user, with the folder from which its paths count.
struct Entry<'a> {
    fields: &'a Value,
    folder: &'a Path,
}

pub fn find(cloud: &Cloud, deadline: Instant) -> Result<Access, String> {
    let own = variable("HOME").map(|home| Path::new(&home).join(".kube/config")).filter(|path| path.exists());
    let paths: Vec<PathBuf> = match (cloud.text("kubeconfig"), variable("KUBECONFIG")) {
        (Some(path), _) => vec![path.into()],
        (None, Some(paths)) => env::split_paths(&paths).filter(|path| path.exists()).collect(),
        (None, None) => own.into_iter().collect(),
    };
    match (variable("KUBERNETES_SERVICE_HOST"), variable("KUBERNETES_SERVICE_PORT")) {
        _ if !paths.is_empty() => from_files(&paths, cloud.text("context"), deadline),
        (Some(host), Some(port)) if cloud.text("context").is_none() => in_cluster(&host, &port),
        _ => Err("the server has no kubeconfig; give the provider a `kubeconfig`, set KUBECONFIG, or run the server \
                  in a pod and give no `context`"
            .to_owned()),
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn read_word(path: &Path) -> Result<String, String> {
    Ok(String::from_utf8_lossy(&read(path)?).trim().to_owned())
}

fn in_cluster(host: &str, port: &str) -> Result<Access, String> {
    let folder = Path::new(SERVICE_ACCOUNT);
    Ok(Access {
        server: if host.contains(':') { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") },
        namespace: read_word(&folder.join("namespace")).ok(),
        authority: Some(read(&folder.join("ca.crt"))?),
        token: Some(read_word(&folder.join("token"))?),
        is_in_cluster: true,
        life: REREAD_AFTER,
        ..Access::default()
    })
}

/// Of several files, the first that has a name wins.
fn from_files(paths: &[PathBuf], context: Option<&str>, deadline: Instant) -> Result<Access, String> {
    let parse = |path: &PathBuf| {
        let file = read_document(&read(path)?).map_err(|cause| format!("the kubeconfig {}: {cause}", path.display()));
        Ok((file?, path.parent().unwrap_or(Path::new(".")).to_owned()))
    };
    let files = paths.iter().map(parse).collect::<Result<Vec<_>, String>>()?;
    let entry = |kind: &str, name: &str| {
        let found = files.iter().find_map(|(file, folder)| {
            let named = items(&file[format!("{kind}s")]).iter().find(|entry| entry["name"] == name)?;
            Some(Entry { fields: &named[kind], folder })
        });
        found.ok_or_else(|| format!("the kubeconfig {} has no {kind} {name:?}", paths[0].display()))
    };
    let current = files.iter().map(|(file, _)| text(&file["current-context"])).find(|name| !name.is_empty());
    let name = context.or(current).ok_or("the kubeconfig has no current context; give the provider a `context`")?;
    let context = entry("context", name)?;
    let cluster = entry("cluster", text(&context.fields["cluster"]))?;
    cluster.lacks(&["tls-server-name"])?;
    let mut access = Access {
        server: text(&cluster.fields["server"]).to_owned(),
        namespace: context.word("namespace"),
        authority: cluster.pem("certificate-authority")?,
        skips_verification: cluster.fields["insecure-skip-tls-verify"] == true,
        proxy: cluster.word("proxy-url"),
        life: REREAD_AFTER,
        ..Access::default()
    };
    let Some(user) = context.word("user") else { return Ok(access) };
    let user = entry("user", &user)?;
    user.lacks(&["auth-provider", "username", "as"])?;
    let from_file = user.word("tokenFile").map(|path| read_word(&user.folder.join(path)));
    access.token = from_file.transpose()?.or(user.word("token"));
    access.identity = user.pem("client-certificate")?.zip(user.pem("client-key")?).map(|(a, b)| [a, b].join(&b'\n'));
    if user.fields["exec"].is_object() && access.token.is_none() && access.identity.is_none() {
        ask_plugin(&user, &cluster, &mut access, deadline)?;
    }
    Ok(access)
}

fn ask_plugin(user: &Entry, cluster: &Entry, access: &mut Access, deadline: Instant) -> Result<(), String> {
    let exec = &user.fields["exec"];
    let mut question = json!({"apiVersion": exec["apiVersion"], "kind": "ExecCredential"});
    question["spec"] = json!({"interactive": false});
    if exec["provideClusterInfo"] == true {
        let mut extensions = items(&cluster.fields["extensions"]).iter();
        let config = extensions.find(|it| it["name"] == "client.authentication.k8s.io/exec");
        question["spec"]["cluster"] = json!({
            "server": access.server,
            "certificate-authority-data": access.authority.as_ref().map(|pem| BASE64_STANDARD.encode(pem)),
            "config": config.map(|it| &it["extension"]),
        });
    }
    let name = text(&exec["command"]);
    let mut command = Command::new(if name.contains('/') { user.folder.join(name) } else { name.into() });
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    command.args(items(&exec["args"]).iter().map(word)).env("KUBERNETES_EXEC_INFO", question.to_string());
    command.envs(items(&exec["env"]).iter().map(|it| (word(&it["name"]), word(&it["value"]))));

    let plugin = format!("the kubeconfig's credential plugin {name:?}");
    let ran = program::input(&[]).and_then(|input| program::run(command, input, deadline));
    let ran = ran.map_err(|error| format!("cannot start {plugin}: {error}; install it on the server"))?;
    if ran.code() != Some(0) {
        return Err(format!("{plugin} {}", ran.failure()));
    }
    let answer: Value = serde_json::from_slice(&ran.stdout).unwrap_or_default();
    let status = Entry { fields: &answer["status"], folder: user.folder };
    access.token = status.word("token");
    let pair = status.word("clientCertificateData").zip(status.word("clientKeyData"));
    access.identity = pair.map(|(certificate, key)| format!("{certificate}\n{key}").into_bytes());
    if access.token.is_none() && access.identity.is_none() {
        return Err(format!("{plugin} printed no token and no certificate"));
    }
    let end = text(&status.fields["expirationTimestamp"]).parse::<jiff::Timestamp>();
    let left = end.map(|end| Duration::try_from(end.duration_since(jiff::Timestamp::now())).unwrap_or_default());
    access.life = left.map_or(LONGEST_LIFE, |left| (left / 2).min(LONGEST_LIFE));
    Ok(())
}

impl Entry<'_> {
    fn word(&self, key: &str) -> Option<String> {
        self.fields[key].as_str().filter(|word| !word.is_empty()).map(str::to_owned)
    }

    fn pem(&self, key: &str) -> Result<Option<Vec<u8>>, String> {
        let Some(data) = self.word(&format!("{key}-data")) else {
            return self.word(key).map(|path| read(&self.folder.join(path))).transpose();
        };
        let decoded = BASE64_STANDARD.decode(data.replace(char::is_whitespace, ""));
        decoded.map(Some).map_err(|_| format!("`{key}-data` of the kubeconfig is not base64"))
    }

    /// To ignore one of these would be to act as somebody else than the file means.
    fn lacks(&self, keys: &[&str]) -> Result<(), String> {
        match keys.iter().find(|key| !self.fields[**key].is_null()) {
            Some(key) => {
                Err(format!("the kubeconfig uses `{key}`, which Muster does not support; use another context"))
            }
            None => Ok(()),
        }
    }
}
