//! What is EC2's own: its request, errors and credentials.

use std::fs;

use muster_model::RefusalKind::{Auth, Capacity, Invalid, Quota, Throttled};
use muster_testkit::{Value, json};

use crate::{
    clouds::{
        Fake,
        http::{Response, Server},
        rig::{assert_says, refusal, unknown},
        stage::Stage,
        world::Verb,
    },
    moto::{python, texts},
    proxy::{Ec2, Form, SECRET, error},
};

/// Refuses members that the API lacks, and prints the form that botocore would send.
const BOTOCORE: &str = "
import json, sys, botocore.serialize, botocore.session
operation = botocore.session.get_session().get_service_model('ec2').operation_model('RunInstances')
body = botocore.serialize.create_serializer('ec2').serialize_to_request(json.loads(sys.argv[1]), operation)['body']
print(json.dumps({name: str(value) for name, value in body.items()}))";

#[test]
fn the_launch_is_the_dry_runs_request_as_botocore_would_send_it() {
    let Some(stage) = Stage::<Ec2>::start() else { return };
    let account = stage.fake.proxy.account;
    let parameter = json!({"Name": "/images/linux", "Type": "String", "Value": stage.fake.image});
    account.ssm("AmazonSSM.PutParameter", &parameter.to_string()).unwrap();
    let request = json!({
        "BlockDeviceMappings": [{"Ebs": {"VolumeType": "gp3"}}, {"DeviceName": "/dev/sdf", "Ebs": {"VolumeSize": 5}}],
        "NetworkInterfaces": [{"Ipv6Addresses": [{"Ipv6Address": "fd00::1"}], "Ipv4Prefixes": [{"Ipv4Prefix": "10.0.0.0/28"}]}],
        "LicenseSpecifications": [{"LicenseConfigurationArn": "arn:x"}],
        "EbsOptimized": true,
    });
    let provider = json!({"image": "resolve:ssm:/images/linux", "zones": ["subnet-1"], "security_groups": ["sg-1"],
        "identity": "role", "key_name": "ada", "public_ip": false, "tags": {"team": "a&b=c é"}, "request": request});
    let keys = json!({"name": "trial", "provider": provider, "node": {"spot": true}});
    let file = stage.write("dry.json", stage.pool_file(&keys).to_string());

    let shown = stage.json(&["pool", "apply", "-f", &file, "--dry-run"]);
    let text = stage.muster(&["pool", "apply", "-f", &file, "--dry-run"]).text();
    assert_says(&text, "\nshape c5.large/subnet-1: POST");
    assert_says(&text, "\n  \"InstanceType\": \"c5.large\",\n");
    assert!(stage.fake.proxy.state().keys.is_empty());
    stage.world.on(Verb::Launch, |_| crate::clouds::world::Act::NoCapacity);
    let rig = stage.rig(keys);
    let machine = rig.machine(1, &rig.shapes[0].name);
    refusal(rig.launch(&machine), Capacity);

    let root = texts(&account.ask("DescribeImages", ""), "rootDeviceName").remove(0);
    let members = shown["requests"][0]["body"].to_string().replace("00000000", &rig.tag.to_string());
    let mut botocore = stage.program(python().unwrap());
    botocore.args(["-c", BOTOCORE, &members.replace("(the image's root device)", &root)]).envs(stage.fake.env());
    let mut expected: Form = serde_json::from_value(stage.spawn(&mut botocore).finish().success().json()).unwrap();
    let body = stage.world.calls(Verb::Launch).remove(0).body;
    let sent: Form = form_urlencoded::parse(body.as_bytes()).into_owned().collect();
    expected.insert("UserData".into(), sent["UserData"].clone());
    assert_eq!(sent, expected);
    let disk =
        ["VolumeSize", "VolumeType", "DeleteOnTermination"].map(|it| &*sent[&format!("BlockDeviceMapping.1.Ebs.{it}")]);
    assert_eq!(disk, ["20", "gp3", "true"]);
    assert_eq!(sent["InstanceMarketOptions.SpotOptions.SpotInstanceType"], "one-time");
}

#[test]
fn a_pool_that_cannot_work_is_refused_with_the_cause() {
    let Some(stage) = Stage::<Ec2>::start() else { return };
    let cases: [(Value, &str); 9] = [
        (json!({"request": {"MaxCount": 2}}), "changes MaxCount"),
        (json!({"request": {"TagSpecifications": []}}), "changes TagSpecifications"),
        (json!({"request": {"TagSpecification.1.Tag.9.Key": "x"}}), "is no member"),
        (json!({"request": {"Action": "StopInstances"}}), "cannot set Action"),
        (json!({"tags": {"muster-cluster": "x"}}), "`tags`"),
        (json!({"region": "eu west"}), "`region`"),
        (json!({"image": "ubuntu"}), "`image`"),
        (json!({"image": "ami-00000000"}), "sees no ami-00000000"),
        (json!({"image": "resolve:ssm:/none"}), "no parameter"),
    ];
    for (provider, words) in cases {
        assert_says(&stage.try_apply(json!({"provider": provider})).errors(), words);
    }
    assert_eq!((stage.json(&["pool", "list"]), stage.machines()), (json!([]), vec![]));
}

#[test]
fn errors_are_sorted_by_code_and_hold_no_secret() {
    let Some(stage) = Stage::<Ec2>::start() else { return };
    let rig = stage.rig(json!({}));
    let after = |answer| {
        stage.fake.proxy.state().outage = Some(answer);
        rig.list(&[])
    };
    for (status, code, kind) in [
        (503, "RequestLimitExceeded", Throttled),
        (400, "MaxSpotInstanceCountExceeded", Quota),
        (400, "Unsupported", Capacity),
        (403, "UnauthorizedOperation", Auth),
        (400, "InvalidSubnetID.NotFound", Invalid),
    ] {
        assert_says(&refusal(after(error(status, code, "because")), kind), code);
    }
    assert!(!refusal(after(error(403, "SignatureDoesNotMatch", SECRET)), Auth).contains(SECRET));
    assert_says(&unknown(after(Response::new(403, "<html>blocked</html>"))), "blocked");
    assert_says(&unknown(after(Response::new(200, "<html>welcome</html>"))), "not EC2's");
}

#[test]
fn retry_after_holds_back_later_calls() {
    let Some(stage) = Stage::<Ec2>::start() else { return };
    stage.apply(json!({}));
    stage.fake.proxy.state().outage = Some(error(503, "RequestLimitExceeded", "slow").header("retry-after", 600));

    stage.wait_for_words(&["why", "--pool", "cloud"], "has asked for fewer requests");
}

#[test]
fn credentials_come_from_the_chain_and_are_renewed_before_they_expire() {
    let Some(stage) = Stage::<Ec2>::start() else { return };
    let (no_role, proxy) = (("AWS_EC2_METADATA_DISABLED".to_owned(), "true".to_owned()), &stage.fake.proxy);
    assert_says(&refusal(stage.rig_with(json!({}), vec![no_role.clone()]).list(&[]), Auth), "no AWS credentials");

    fs::create_dir(stage.home().join(".aws")).unwrap();
    fs::write(stage.home().join(".aws/credentials"), "[lab]\naws_access_key_id=LAB\naws_secret_access_key=x\n")
        .unwrap();
    stage.rig(json!({"provider": {"profile": "lab"}})).list(&[]).unwrap();
    refusal(stage.rig(json!({"provider": {"profile": "other"}})).list(&[]), Auth);
    assert_eq!(std::mem::take(&mut proxy.state().keys), ["LAB"]);

    let issued = std::sync::atomic::AtomicU32::new(0);
    let role = Server::start(move |_| {
        let number = issued.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let end = jiff::Timestamp::now() + std::time::Duration::from_secs([100, 3600][number.min(1) as usize]);
        let key =
            json!({"AccessKeyId": format!("ROLE{number}"), "SecretAccessKey": "x", "Token": "y", "Expiration": end});
        Some(Response::new(200, key))
    });
    let rig = stage.rig_with(json!({}), vec![no_role, ("AWS_CONTAINER_CREDENTIALS_FULL_URI".into(), role.url())]);
    rig.check(&[&rig.shapes[0].name]).unwrap();
    assert_eq!(proxy.state().keys, ["ROLE0", "ROLE1", "ROLE1"]);
}

#[test]
fn a_launch_repeated_after_the_pool_has_changed_makes_no_second_machine() {
    let Some(stage) = Stage::<Ec2>::start() else { return };
    stage.world.vms.stall();
    for rig in ["20GiB", "30GiB"].map(|disk| stage.rig(json!({"provider": {"disk": disk}}))) {
        rig.launch(&rig.machine(1, &rig.shapes[0].name)).unwrap();
    }
    assert_eq!(stage.machines().len(), 1);
}

#[test]
fn the_agent_is_back_after_a_reboot() {
    let Some(stage) = Stage::<Ec2>::start() else { return };
    let vms = &stage.world.vms;
    stage.apply(json!({"max": 1}));
    let name = stage.muster(&["run", "--command", "echo $MUSTER_NODE"]).success().text().trim().to_owned();

    vms.end(&name);
    let mut again = vms.program(&name, "/bin/sh");
    again.arg(vms.folder(&name).join("cloud/scripts/per-boot/muster"));
    vms.boot_with(&name, again);

    assert_eq!(stage.muster(&["run", "--command", "echo $MUSTER_NODE"]).success().text().trim(), name);
}
