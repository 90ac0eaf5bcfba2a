mod fake;

use std::fs;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use muster_model::RefusalKind::{Auth, Capacity};
use muster_testkit::{Value, has_program, json, require};

use self::fake::Gce;
use crate::{
    calls::machine,
    clouds::{
        Fake,
        http::Response,
        stage::Stage,
        world::{Act, Verb},
    },
    desk::{Desk, Platform},
    rig::{assert_says, refusal, unknown},
};

stories!(Desk<Gce>);
calls!(Desk<Gce>);

#[test]
fn every_key_reaches_the_request() {
    let Some(stage) = Stage::<Desk<Gce>>::start() else { return };
    stage.world.vms.stall();
    let request = json!({
        "metadata": {"items": [{"key": "enable-oslogin", "value": "TRUE"}]},
        "disks": [{"initializeParams": {"diskSizeGb": "500"}}, {"boot": true, "interface": "NVME"}],
        "networkInterfaces": [{"nicType": "GVNIC"}],
    });
    let provider = json!({"disk": "100GiB", "subnet": "batch", "public_ip": false, "identity": "tasks@lab.example",
        "tags": {"team": "vision"}, "request": request});
    let rig = stage.rig(json!({"provider": provider, "node": {"spot": true}}));

    rig.launch(&machine(&rig, 1)).unwrap();

    let body = stage.fake.last_launch();
    let (boot, added) = (&body["disks"][0], &body["disks"][1]);
    assert_eq!(boot["initializeParams"]["sourceImage"], "projects/debian-cloud/global/images/family/debian-12");
    assert_eq!([&boot["initializeParams"]["diskSizeGb"], &boot["interface"]], ["100", "NVME"]);
    assert_eq!((&added["autoDelete"], &added["initializeParams"]["labels"]), (&json!(true), &body["labels"]));
    let subnet = "projects/lab/regions/europe-west4/subnetworks/batch";
    assert_eq!(body["networkInterfaces"], json!([{"subnetwork": subnet, "nicType": "GVNIC"}]));
    assert_eq!([&body["serviceAccounts"][0]["email"], &body["labels"]["team"]], ["tasks@lab.example", "vision"]);
    assert_eq!([0, 1].map(|at| &body["metadata"]["items"][at]["key"]), ["startup-script", "enable-oslogin"]);
    assert_eq!(
        ["provisioningModel", "instanceTerminationAction"].map(|key| &body["scheduling"][key]),
        ["SPOT", "DELETE"]
    );
}

#[test]
fn machines_with_gpus_are_not_migrated() {
    let Some(stage) = Stage::<Desk<Gce>>::start() else { return };
    stage.world.vms.stall();
    let gpu = json!({"guestAccelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 1}]});
    let cases = [
        ("g2-standard-4", json!({}), "TERMINATE"),
        ("n1-standard-4", gpu, "TERMINATE"),
        ("g1-small", json!({}), "MIGRATE"),
    ];
    for (number, (machine_type, request, policy)) in (1..).zip(cases) {
        let rig = stage.rig(json!({"provider": {"machine_types": [machine_type], "request": request}}));
        rig.launch(&machine(&rig, number)).unwrap();
        assert_eq!(stage.fake.last_launch()["scheduling"]["onHostMaintenance"], policy);
        if let Some(kind) = stage.fake.last_launch()["guestAccelerators"][0]["acceleratorType"].as_str() {
            assert!(kind.starts_with("zones/") && kind.ends_with("/acceleratorTypes/nvidia-tesla-t4"), "{kind}");
        }
    }
}

#[test]
fn a_zone_that_is_silent_or_lacks_a_type() {
    let Some(stage) = Stage::<Desk<Gce>>::start() else { return };
    let rig = stage.rig(json!({"provider": {"zones": ["europe-west4-a", "europe-west4-b"]}}));
    let warnings = rig.check(&[&rig.shapes[0].name, &rig.shapes[1].name]).unwrap();
    assert_eq!(warnings, ["the zone europe-west4-b has no machine type n2-standard-2"]);

    let zone = "zones/europe-west4-a";
    for mut page in [json!({"unreachables": [zone]}), json!({"items": {zone: {"warning": {"code": "UNREACHABLE"}}}})] {
        page["kind"] = "compute#instanceAggregatedList".into();
        stage.fake.interject(move |asked| (asked.method == "GET").then(|| Response::new(200, &page)));
        assert_says(&unknown(rig.list(&[])), "cannot reach zones/europe-west4-a");
    }
}

#[test]
fn a_forgotten_request_id_still_leads_to_the_operation() {
    let Some(stage) = Stage::<Desk<Gce>>::start() else { return };
    let rig = stage.rig(json!({}));
    let doomed = machine(&rig, 1);
    stage.world.on(Verb::Launch, |_| Act::NoCapacity);
    stage.fake.books().is_slow = true;
    stage.fake.interject(|asked| asked.path.contains("/operations/").then(|| Gce::error(500, "backendError", "")));
    unknown(rig.launch(&doomed));
    stage.fake.books().operations[0].key.clear();
    stage.fake.interject(|_| None);

    let refused = std::thread::scope(|scope| {
        let repeat = scope.spawn(|| rig.launch(&doomed));
        let is_found = || stage.fake.books().requests.iter().any(|asked| asked.path.ends_with("/operations"));
        muster_testkit::wait_for("the operation to be looked for", is_found);
        stage.fake.books().is_slow = false;
        repeat.join().unwrap()
    });

    assert_says(&refusal(refused, Capacity), Gce::NO_CAPACITY);
}

#[test]
fn a_service_account_signs_its_request() {
    require!(has_program("openssl"), "it needs `openssl`");
    let Some(stage) = Stage::<Desk<Gce>>::start() else { return };
    let openssl =
        |words: &[&str]| stage.spawn(stage.program("openssl").current_dir(stage.work()).args(words)).finish().success();
    let key = openssl(&["genpkey", "-algorithm", "RSA"]).text();
    let url = format!("{}/token", stage.fake.url());
    let account =
        json!({"type": "service_account", "client_email": "muster@lab.example", "private_key": key, "token_uri": url});
    stage.write("google.json", account.to_string());

    stage.rig(json!({})).list(&[]).unwrap();

    let form = stage.fake.books().token_requests.pop().unwrap().query;
    assert_eq!(form["grant_type"], "urn:ietf:params:oauth:grant-type:jwt-bearer");
    let (signed, signature) = form["assertion"].rsplit_once('.').unwrap();
    let claims = URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap();
    let claims: Value = serde_json::from_slice(&claims).unwrap();
    assert_eq!([&claims["iss"], &claims["aud"]], ["muster@lab.example", &url]);
    let [key, signed] = [("key", &*key), ("signed", signed)].map(|(name, text)| stage.write(name, text));
    let signature = stage.write("signature", URL_SAFE_NO_PAD.decode(signature).unwrap());
    openssl(&["dgst", "-sha256", "-prverify", &key, "-signature", &signature, &signed]);
}

#[test]
fn credentials_are_taken_in_order() {
    let Some(stage) = Stage::<Desk<Gce>>::start() else { return };
    let (explicit, file) = (stage.rig(json!({})), stage.work().join("google.json"));
    let implicit = stage.rig_with(json!({}), stage.fake.env()[..1].to_vec());
    let last = || stage.fake.books().token_requests.pop().unwrap();

    implicit.list(&[]).unwrap();
    assert_eq!(last().headers["metadata-flavor"], "Google");

    let gcloud = stage.home().join(".config/gcloud");
    fs::create_dir_all(&gcloud).unwrap();
    fs::copy(&file, gcloud.join("application_default_credentials.json")).unwrap();
    implicit.list(&[]).unwrap();
    assert_eq!(last().query["refresh_token"], "lasting");

    fs::write(&file, fs::read_to_string(&file).unwrap().replace("s3cret", "mistyped")).unwrap();
    let cause = refusal(explicit.list(&[]), Auth);
    assert!(
        cause.contains("google.json") && cause.contains("invalid_client") && !cause.contains("mistyped"),
        "{cause}"
    );
    assert_eq!(last().path, "/token");

    fs::remove_file(&file).unwrap();
    assert_says(&refusal(explicit.list(&[]), Auth), "No such file");
    assert!(stage.fake.books().token_requests.is_empty());
}
