//! What is special to Kubernetes in a launch and a listing.

use muster_model::{RefusalKind, Span};
use muster_testkit::{Work, json, wait_for, wait_for_some};

use crate::{
    clouds::{
        http::Response,
        rig::{assert_says, refusal, unknown},
        stage::{POOL, Stage},
        world::Verb,
    },
    control_plane::control_plane,
    namespace::{Namespace, failure},
};

#[test]
fn a_pod_that_fits_no_node_shows_in_why_and_runs_once_it_fits() {
    let Some(stage) = Stage::<Namespace>::start() else { return };
    let provider = json!({"machine_types": ["small"], "pending_timeout": "5m", "node_selector": {"added": "later"}});
    stage.apply(json!({"provider": provider, "node": {"cpus": 1, "memory": "300MiB"}}));
    let work = Work::submit(&stage, "work", 1, &[]);

    stage.wait_for_words(&["why", "--pool", POOL], "didn't match Pod's node affinity/selector");
    stage.world.wait_for_more(Verb::List, 3);
    stage.wait_for_words(&["why", "--pool", POOL], "waits up to 5m for a node");
    let labels = json!({"metadata": {"labels": {"added": "later"}}}).to_string();
    control_plane().send(crate::control_plane::ADMIN, "PATCH", "/api/v1/nodes/small", &labels);

    assert_eq!(work.wait_until_running(), stage.world.asked(Verb::Launch));
    assert_says(&stage.muster(&["node", "list"]).text(), "300 MiB");
    work.ends_undisturbed(&stage);
}

#[test]
fn a_request_adds_to_the_pod_and_cannot_take_it_from_muster() {
    let Some(stage) = Stage::<Namespace>::start() else { return };
    let rig_with = |request| stage.rig(json!({"provider": {"image": "idle", "request": request}}));
    let containers = json!([{"name": "side", "image": "side"}, {"volumeMounts": [{"name": "d", "mountPath": "/d"}]}]);
    let rig = rig_with(json!({"spec": {"containers": containers, "volumes": [{"name": "d", "emptyDir": {}}]}}));
    let machine = rig.machine(1, "small");
    wait_for("the launch", || rig.launch(&machine).is_ok());

    let spec = &control_plane().get(&format!("{}/{}", stage.fake.pods, machine.name))["spec"];
    assert_eq!(spec["containers"][0]["volumeMounts"].as_array().unwrap().len(), 3);
    assert_eq!(spec["containers"][0]["resources"]["limits"], json!({"cpu": "1", "memory": "2147483648"}));
    assert!(spec["containers"][1]["env"].is_null() && spec["automountServiceAccountToken"] == false);
    for (request, words) in [
        (json!({"metadata": {"labels": {"muster-cluster": "x"}}}), "metadata.labels.muster-cluster"),
        (json!({"spec": {"containers": [{"env": [{"name": "MUSTER_AGENT_CPUS"}]}]}}), "MUSTER_AGENT_CPUS"),
        (json!({"spec": {"tolerashuns": []}}), "unknown field"),
        (json!({"spec": {"hostNetwork": true}}), "PodSecurity"),
    ] {
        assert_says(&rig_with(request).check(&["small"]).unwrap_err(), words);
    }
}

#[test]
fn spot_without_a_selector_is_a_warning() {
    let Some(stage) = Stage::<Namespace>::start() else { return };
    let warnings = |provider| {
        let rig = stage.rig(json!({"provider": provider, "node": {"spot": true}}));
        rig.check(&[&rig.shapes[0].name]).unwrap()
    };
    assert_says(&warnings(json!({})).concat(), "node_selector");
    assert!(warnings(json!({"node_selector": {"capacity": "spot"}})).is_empty());
}

#[test]
fn at_full_quota_a_repeated_launch_works_and_a_dead_pod_says_why() {
    let Some(stage) = Stage::<Namespace>::start() else { return };
    let (rig, plane) = (stage.rig(json!({"provider": {"image": "idle"}})), control_plane());
    let machine = rig.machine(1, "small");
    wait_for("the launch", || rig.launch(&machine).is_ok());
    let (quotas, one) = (format!("/api/v1/namespaces/{}/resourcequotas", stage.fake.name), json!({"pods": "1"}));
    plane.create(&quotas, json!({"metadata": {"name": "pods"}, "spec": {"hard": one}}));
    plane.set_status(&format!("{quotas}/pods"), json!({"hard": one, "used": one}));
    wait_for_some("the quota", || rig.check(&["small"]).unwrap().pop().filter(|it| it.contains("exceeded quota")));

    assert_eq!(rig.launch(&machine), Ok(()));
    refusal(rig.launch(&rig.machine(2, "small")), RefusalKind::Quota);

    let pod = format!("{}/{}", stage.fake.pods, machine.name);
    let waiting = json!({"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}});
    plane.set_status(&pod, json!({"containerStatuses": [{"name": "agent", "state": waiting}]}));
    assert_says(&rig.wait_for_stop(&machine), "ImagePullBackOff: Back-off");
    plane.set_status(&pod, json!({"phase": "Failed", "reason": "Evicted", "message": "low on memory"}));
    assert_eq!(rig.wait_for_stop(&machine), "Evicted: low on memory");
}

#[test]
fn a_listing_follows_pages_begins_afresh_when_stale_and_honours_throttling() {
    let Some(stage) = Stage::<Namespace>::start() else { return };
    let rig = stage.rig(json!({})).with_timeout(Span::seconds(60));
    let name = |number| rig.machine(number, "small").name;
    let page = |number, next| {
        let items = json!([{"metadata": {"name": name(number)}}]);
        Response::new(200, json!({"kind": "PodList", "metadata": {"continue": next}, "items": items}))
    };
    let list = |answers: Vec<Response>| {
        *stage.fake.listings.lock().unwrap() = answers.into_iter().rev().collect();
        rig.list(&[]).map(|seen| Vec::from_iter(seen.into_iter().map(|it| it.name)))
    };

    assert_eq!(
        list(vec![page(1, "a"), failure(410, "too old"), page(2, "b"), page(3, "")]),
        Ok(vec![name(2), name(3)])
    );
    refusal(list(vec![failure(429, "slow down").header("retry-after", 1)]), RefusalKind::Throttled);
    assert_says(&unknown(list(vec![Response::new(200, "<html>sign in</html>")])), "not one of Kubernetes");
}
