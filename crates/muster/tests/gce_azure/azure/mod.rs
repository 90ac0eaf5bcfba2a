mod fake;

use muster_model::{
    RefusalKind::{Auth, Capacity, Invalid, Quota},
    scaling::{CallError, Machine, MachinePhase, MachineState},
};
use muster_testkit::json;

use self::fake::{Azure, GROUP};
use crate::{
    calls::machine,
    clouds::{
        Fake,
        http::{Response, Server},
        stage::Stage,
    },
    desk::{Desk, Platform},
    rig::{assert_says, refusal, unknown},
};

stories!(Desk<Azure>);
calls!(Desk<Azure>);

#[test]
fn every_key_reaches_the_request() {
    let Some(stage) = Stage::<Desk<Azure>>::start() else { return };
    stage.world.vms.stall();
    let cards = [json!({"properties": {"enableAcceleratedNetworking": true}})];
    let request = json!({"properties": {
        "storageProfile": {"dataDisks": [{"lun": 0, "createOption": "Empty", "diskSizeGB": 500}]},
        "networkProfile": {"networkInterfaceConfigurations": cards},
    }});
    let image = format!("{GROUP}/providers/Microsoft.Compute/images/ours");
    let provider = json!({"disk": "100GiB", "public_ip": false, "identity": "tasks", "image": image,
        "tags": {"Team": "Vision & Speech"}, "request": request});
    let rig = stage.rig(json!({"provider": provider, "node": {"spot": true}}));

    rig.launch(&machine(&rig, 1)).unwrap();

    let body = stage.fake.last_launch();
    let (properties, storage) = (&body["properties"], &body["properties"]["storageProfile"]);
    assert_eq!([&body["zones"][0], &body["tags"]["Team"]], ["1", "Vision & Speech"]);
    assert_eq!([&properties["priority"], &properties["evictionPolicy"]], ["Spot", "Delete"]);
    assert_eq!([&storage["imageReference"]["id"], &storage["dataDisks"][0]["deleteOption"]], [&*image, "Delete"]);
    assert_eq!(storage["osDisk"]["diskSizeGB"], 100);
    let identity = format!("{GROUP}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/tasks");
    assert_eq!(body["identity"]["userAssignedIdentities"], json!({identity: {}}));
    let card = &properties["networkProfile"]["networkInterfaceConfigurations"][0]["properties"];
    let subnet = format!("{GROUP}/providers/Microsoft.Network/virtualNetworks/net/subnets/batch");
    assert_eq!(card["ipConfigurations"][0]["properties"], json!({"primary": true, "subnet": {"id": subnet}}));
    assert_eq!(card["enableAcceleratedNetworking"], true);
}

#[test]
fn errors_are_sorted_by_code() {
    let Some(stage) = Stage::<Desk<Azure>>::start() else { return };
    let rig = stage.rig(json!({}));
    for (status, code, expected) in [
        (409, "SkuNotAvailable", Some(Capacity)),
        (409, "OverconstrainedZonalAllocationRequest", Some(Capacity)),
        (400, "PublicIPCountLimitReached", Some(Quota)),
        (409, "OperationNotAllowed", Some(Invalid)),
        (403, "RequestDisallowedByPolicy", Some(Invalid)),
        (403, "LinkedAuthorizationFailed", Some(Auth)),
        (409, "Conflict", None),
        (502, "BadGateway", None),
    ] {
        stage.fake.interject(move |asked| (asked.method == "PUT").then(|| Azure::error(status, code, "No.")));
        let kind = if let Err(CallError::Refused(kind, _)) = rig.launch(&machine(&rig, 1)) { Some(kind) } else { None };
        assert_eq!(kind, expected, "{code}");
    }
}

#[test]
fn a_zone_that_lacks_a_size_is_a_warning() {
    let Some(stage) = Stage::<Desk<Azure>>::start() else { return };
    let rig = stage.rig(json!({"provider": {"zones": ["1", "2", "3"]}}));
    let warnings = rig.check(&[0, 1, 2].map(|at| &*rig.shapes[at].name)).unwrap();
    let barred = "this subscription may not use Standard_D2s_v5 in zone 2 of westeurope";
    assert_eq!(warnings, [barred, "zone 3 of westeurope has no size Standard_D2s_v5"]);
}

#[test]
fn a_failed_update_stops_no_machine() {
    let Some(stage) = Stage::<Desk<Azure>>::start() else { return };
    stage.world.vms.stall();
    let rig = stage.rig(json!({}));
    let own = machine(&rig, 1);
    rig.launch(&own).unwrap();

    stage.fake.books().machines.get_mut(&own.name).unwrap()["properties"]["provisioningState"] = "Failed".into();

    assert_eq!(rig.states(&[]), [(own.name, MachineState::Running)]);
}

#[test]
fn a_data_disk_that_was_kept_is_not_swept_up() {
    let Some(stage) = Stage::<Desk<Azure>>::start() else { return };
    let rig = stage.rig(json!({}));
    let evicted = machine(&rig, 1);
    let tags = json!({"muster-cluster": rig.tag.to_string(), "muster-machine": evicted.name});
    for (name, properties) in [("data", json!({})), ("system", json!({"osType": "Linux"}))] {
        let disk = json!({"name": name, "tags": tags, "properties": properties});
        stage.fake.books().parts.insert(("disks".into(), name.into()), disk);
    }

    rig.terminate(&evicted).unwrap();

    assert_eq!(stage.fake.litter(), ["data"]);
}

#[test]
fn a_machine_is_listed_until_its_reserved_card_is_deleted() {
    let Some(stage) = Stage::<Desk<Azure>>::start() else { return };
    let rig = stage.rig(json!({}));
    let refused = Machine { phase: MachinePhase::Refused, ..machine(&rig, 1) };
    let known = &[&refused];
    let tags = json!({"muster-cluster": rig.tag.to_string(), "muster-machine": refused.name});
    let card = json!({"name": "card", "tags": tags});
    stage.fake.books().parts.insert(("networkInterfaces".into(), "card".into()), card);
    stage.fake.interject(|asked| (asked.method == "DELETE").then(|| Azure::error(400, "NicReservedForAnotherVm", "")));

    assert_says(&unknown(rig.terminate(&refused)), "NicReserved");
    assert_eq!(rig.states(known), [(refused.name.clone(), MachineState::Stopped)]);

    stage.fake.interject(|_| None);
    rig.terminate(&refused).unwrap();
    assert!(rig.states(known).is_empty() && stage.fake.litter().is_empty());
}

#[test]
fn the_token_follows_no_link_to_another_host() {
    let Some(stage) = Stage::<Desk<Azure>>::start() else { return };
    let elsewhere = Server::start(|_| Some(Response::new(200, json!({"value": []}))));
    let page = json!({"value": [], "nextLink": elsewhere.url()});
    stage.fake.interject(move |asked| (asked.method == "GET").then(|| Response::new(200, &page)));

    assert_says(&unknown(stage.rig(json!({})).list(&[])), "is not followed");
}

#[test]
fn credentials_are_taken_in_order() {
    let Some(stage) = Stage::<Desk<Azure>>::start() else { return };
    let list_with = |more: &[(&str, &str)]| {
        let mut env = stage.fake.env();
        env.retain(|(name, _)| name != "AZURE_CLIENT_SECRET");
        // So that no real `az` is found.
        env.push(("PATH".to_owned(), stage.work().display().to_string()));
        env.extend(more.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
        stage.rig_with(json!({}), env).list(&[])
    };
    let last = || stage.fake.books().token_requests.pop().unwrap();

    let cause = refusal(list_with(&[("AZURE_CLIENT_SECRET", "mistyped")]), Auth);
    assert!(cause.contains("AZURE_CLIENT_SECRET") && !cause.contains("mistyped"), "{cause}");
    assert_eq!(last().path, "/lab.example/oauth2/v2.0/token");
    let partial = [("AZURE_CLIENT_SECRET", "x"), ("AZURE_TENANT_ID", "")];
    assert_says(&refusal(list_with(&partial), Auth), "no AZURE_TENANT_ID");
    assert!(stage.fake.books().token_requests.is_empty());

    let file = stage.work().join(stage.write("federated", "from-kubernetes\n"));
    list_with(&[("AZURE_FEDERATED_TOKEN_FILE", file.to_str().unwrap())]).unwrap();
    let form = last().query;
    assert_eq!(
        [&form["client_assertion"], &form["scope"]],
        ["from-kubernetes", &format!("{}/.default", stage.fake.url())]
    );

    list_with(&[]).unwrap();
    let asked = last();
    assert_eq!([&asked.headers["metadata"], &asked.query["client_id"]], ["true", "muster"]);
    list_with(&[("IDENTITY_ENDPOINT", &format!("{}/msi/token", stage.fake.url())), ("IDENTITY_HEADER", "key")])
        .unwrap();
    assert_eq!(last().headers["x-identity-header"], "key");

    stage.fake.interject(|asked| asked.path.ends_with("/token").then(|| Response::new(400, "{}")));
    assert_says(&refusal(list_with(&[]), Auth), "az login");
    let printed = json!({"accessToken": "token-0", "expires_on": 4_000_000_000u64});
    stage.executable("az", format!("#!/bin/sh\n[ \"$2\" = get-access-token ] && echo '{printed}'"));
    list_with(&[]).unwrap();
}
