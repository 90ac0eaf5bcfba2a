//! Each kind of credential, over TLS to the API server itself.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use muster_model::RefusalKind;
use muster_testkit::{Value, Work, json};

use crate::{
    clouds::{
        rig::{assert_says, refusal, unknown},
        stage::Stage,
    },
    control_plane::{control_plane, kubeconfig},
    namespace::Namespace,
};

#[test]
fn certificates_token_files_and_plugins() {
    let Some(stage) = Stage::<Namespace>::start() else { return };
    let (plane, token) = (control_plane(), &stage.fake.token);
    let data = |name: &str| BASE64_STANDARD.encode(fs::read(plane.folder.join(name)).unwrap());
    let list_at = |cluster: Value, user: Value| {
        let file = stage.write("own/config", kubeconfig(cluster, user));
        stage.rig_with(json!({"provider": {"kubeconfig": file}}), Vec::new()).list(&[])
    };
    let list = |user| list_at(json!({"server": plane.url, "certificate-authority-data": data("ca.crt")}), user);

    let certified =
        json!({"client-certificate-data": data("client.crt"), "client-key": plane.folder.join("client.key")});
    assert_eq!(list(certified), Ok(vec![]));
    stage.write("own/token", format!("{token}\n"));
    assert_eq!(list(json!({"tokenFile": "token"})), Ok(vec![]));

    // Its first token is out of date.
    let script = r#"#!/bin/sh
        [ -e "$1" ] || TOKEN=revoked
        : >"$1"
        printf '{"kind": "ExecCredential", "status": {"token": "%s"}}' "$TOKEN""#;
    let (plugin, mark) = (stage.executable("plugin", script), stage.root().join("asked"));
    let exec = json!({"command": plugin, "args": [mark], "env": [{"name": "TOKEN", "value": token}]});
    assert_eq!(list(json!({"exec": exec})), Ok(vec![]));

    assert!(!refusal(list(json!({"token": "wrong-secret"})), RefusalKind::Auth).contains("wrong-secret"));
    assert_says(&refusal(list(json!({"exec": {"command": "./absent"}})), RefusalKind::Auth), "install it");
    let stranger = json!({"server": plane.url, "certificate-authority-data": data("client.crt")});
    assert_says(&unknown(list_at(stranger, json!({"token": token}))), "certificate");
    let elsewhere = stage.rig(json!({"provider": {"namespace": "first"}}));
    assert_says(&refusal(elsewhere.list(&[]), RefusalKind::Auth), "cannot list resource \"pods\"");
    assert_says(&stage.rig_with(json!({}), Vec::new()).check(&["small"]).unwrap_err(), "no kubeconfig");
}

#[test]
fn the_service_account_of_the_servers_pod() {
    let Some(stage) = Stage::<Namespace>::start() else { return };
    let plane = control_plane();
    stage.write("account/ca.crt", fs::read(plane.folder.join("ca.crt")).unwrap());
    stage.write("account/namespace", &stage.fake.name);
    stage.write("account/token", "expired");
    let mount = "to=/var/run/secrets/kubernetes.io; mount -t tmpfs none /var/run && mkdir -p $to && \
                 ln -s \"$PWD/account\" $to/serviceaccount && exec \"$@\"";
    let launch = muster_testkit::Launch::default().wrapper(&["unshare", "--mount", "sh", "-c", mount, "sh"]);
    let port = plane.url.rsplit(':').next().unwrap();
    stage.server().kill();
    stage.start_server(launch.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", port));
    let keys = json!({"provider": {"namespace": null}});
    assert_says(&stage.try_apply(keys.clone()).errors(), "Unauthorized");

    stage.write("account/token", &stage.fake.token);
    stage.apply(keys);

    let work = Work::submit(&stage, "work", 1, &[]);
    assert_eq!(work.wait_until_running(), stage.machines());
    work.ends_undisturbed(&stage);
}
