//! One `etcd`, `kube-apiserver` and `kube-scheduler` for all tests, since they take seconds to start.

use std::{
    fs,
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::OnceLock,
};

use muster_testkit::{PATIENCE, Value, installed, json, wait_for};
use reqwest::Client;
use tokio::runtime::Runtime;

pub const ADMIN: &str = "admin-token";
pub const MACHINE_TYPES: [&str; 2] = ["small", "large"];
/// The shell ends them when its input closes, however the tests' process ends.
const SCRIPT: &str = r#"
openssl genrsa -out accounts.key 2048
new="req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
openssl $new -subj /CN=authority -keyout ca.key -out ca.crt
leaf="$new -CA ca.crt -CAkey ca.key -addext basicConstraints=critical,CA:FALSE"
openssl $leaf -subj /CN=api -addext subjectAltName=IP:127.0.0.1 -keyout api.key -out api.crt
openssl $leaf -subj /O=system:masters/CN=certified -keyout client.key -out client.crt
"$BIN/etcd" --data-dir=etcd --unsafe-no-fsync --listen-client-urls="$ETCD" --advertise-client-urls="$ETCD" \
    --listen-peer-urls="$PEER" --initial-advertise-peer-urls="$PEER" --initial-cluster="default=$PEER" &
pids=$!
"$BIN/kube-apiserver" --etcd-servers="$ETCD" --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
    --secure-port="$PORT" --endpoint-reconciler-type=none --tls-cert-file=api.crt --tls-private-key-file=api.key \
    --client-ca-file=ca.crt --token-auth-file=tokens.csv --authorization-mode=RBAC \
    --service-account-issuer=https://localhost --service-account-key-file=accounts.key \
    --service-account-signing-key-file=accounts.key --service-cluster-ip-range=127.1.0.0/24 \
    --disable-admission-plugins=ServiceAccount,TaintNodesByCondition &
pids="$pids $!"
if read -r _; then
    "$BIN/kube-scheduler" --kubeconfig=admin.json --leader-elect=false --secure-port=0 &
    pids="$pids $!"
    read -r _
fi
kill -9 $pids
wait
rm -rf "$PWD"
"#;

pub struct ControlPlane {
    pub url: String,
    /// With `ca.crt`, and an admin's `client.crt` and `client.key`.
    pub folder: PathBuf,
    client: Client,
    runtime: Runtime,
    _shell: Child,
}

pub fn is_installed() -> bool {
    ["etcd", "kube-apiserver", "kube-scheduler"].iter().all(|name| installed(&format!("conda/bin/{name}")).is_some())
}

pub fn control_plane() -> &'static ControlPlane {
    static PLANE: OnceLock<ControlPlane> = OnceLock::new();
    PLANE.get_or_init(ControlPlane::start)
}

pub fn kubeconfig(cluster: Value, user: Value) -> String {
    let file = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    });
    file.to_string()
}

impl ControlPlane {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [etcd, peer, api] = listeners.map(|listener| listener.local_addr().unwrap());
        let url = format!("https://{api}");
        let admin = kubeconfig(json!({"server": url, "certificate-authority": "ca.crt"}), json!({"token": ADMIN}));
        fs::write(folder.join("admin.json"), admin).unwrap();
        fs::write(folder.join("tokens.csv"), format!("{ADMIN},admin,1,system:masters\n")).unwrap();
        let log = fs::File::create(folder.join("log")).unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT]).current_dir(&folder).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        shell.env("BIN", installed("conda/bin/etcd").unwrap().parent().unwrap()).env("PORT", api.port().to_string());
        shell.env("ETCD", format!("http://{etcd}")).env("PEER", format!("http://{peer}"));
        let shell = shell.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();

        wait_for("the certificates", || folder.join("client.crt").exists());
        #[expect(deprecated, reason = "ring is the one provider that Muster is built with")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let authority = reqwest::Certificate::from_pem_bundle(&fs::read(folder.join("ca.crt")).unwrap()).unwrap();
        let client = Client::builder().no_proxy().timeout(PATIENCE).tls_certs_only(authority).build().unwrap();
        let plane = Self { url, folder, client, runtime: Runtime::new().unwrap(), _shell: shell };
        wait_for("the API server", || plane.send(ADMIN, "GET", "/readyz", "").0 == 200);
        std::io::Write::write_all(&mut plane._shell.stdin.as_ref().unwrap(), b"\n").unwrap();
        for kind in MACHINE_TYPES {
            let room = json!({"cpu": "100", "memory": "1Ti", "pods": "100"});
            let metadata = json!({"name": kind, "labels": {"node.kubernetes.io/instance-type": kind}});
            plane.create("/api/v1/nodes", json!({"metadata": metadata, "status": {"capacity": room}}));
        }
        plane.await_scheduler();
        plane
    }

    fn await_scheduler(&self) {
        let pods = "/api/v1/namespaces/first/pods";
        self.create("/api/v1/namespaces", json!({"metadata": {"name": "first"}}));
        self.create(pods, plain_pod("first"));
        wait_for("the scheduler", || self.get(&format!("{pods}/first"))["spec"]["nodeName"].is_string());
    }

    /// The status is 0 if no answer came.
    pub fn send(&self, token: &str, method: &str, path: &str, body: &str) -> (u16, String) {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.url));
        let request = request.bearer_auth(token).header("content-type", kind).body(body.to_owned());
        let answer = self.runtime.block_on(async {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status().as_u16(), response.text().await?))
        });
        answer.unwrap_or_default()
    }

    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.send(ADMIN, "GET", path, "").1).unwrap_or_default()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) -> Value {
        let (status, body) = self.send(ADMIN, "POST", &format!("{path}?fieldValidation=Strict"), &object.to_string());
        assert_eq!(status, 201, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The object may be gone.
    pub fn set_status(&self, path: &str, status: Value) {
        let (code, body) = self.send(ADMIN, "PATCH", &format!("{path}/status"), &json!({"status": status}).to_string());
        assert!([200, 404].contains(&code), "{body}");
    }

    pub fn remove_pod(&self, path: &str) {
        self.send(ADMIN, "DELETE", &format!("{path}?gracePeriodSeconds=0"), "");
    }
}

pub fn plain_pod(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "other", "image": "other"}]}})
}
