use super::*;
use crate::{
    Cpus, Size, Step,
    scaling::{Money, ProviderKind, Scaling},
};

fn read(text: &str) -> Result<PoolDraft> {
    PoolDraft::parse("pool.yaml", text.as_bytes())
}

fn step(name: &str, run: &str, timeout: Span) -> Step {
    Step { name: name.into(), run: run.into(), timeout }
}

fn id(digit: &str) -> FileId {
    digit.repeat(64).try_into().unwrap()
}

const FULL: &str = r#"
name: spot
labels: {disk: ssd, rack: 007}
files: {/opt/app/: ./app, /etc//app.conf: app.conf}
prepare:
  - {name: mount, run: "ls /mnt/data/READY || { umount -l /mnt/data; mount /mnt/data; }", timeout: 90s}
  - true
checks:
  - {name: data, run: test -e /mnt/data/READY, every: 1m, timeout: 1.5s}
  - run: |
      a
      b
    every:
images: [registry.example.com/team/train:1.4]
mirrors: backup.example.com/
"#;

#[test]
fn every_key_lands_in_the_spec() {
    let PoolDraft { spec, unsent, .. } = read(FULL).unwrap();
    assert_eq!((spec.name.as_str(), spec.labels["rack"].as_str()), ("spot", "007"));
    assert_eq!([&unsent["/opt/app"], &unsent["/etc/app.conf"]], ["./app", "app.conf"]);
    let mount = "ls /mnt/data/READY || { umount -l /mnt/data; mount /mnt/data; }";
    assert_eq!(spec.setup.prepare, [step("mount", mount, Span::seconds(90)), step("2", "true", Span::minutes(10))]);
    let checks: Vec<_> = spec.setup.checks.iter().map(|check| (check.step.clone(), check.every)).collect();
    assert_eq!(checks[0], (step("data", "test -e /mnt/data/READY", Span::millis(1500)), Span::minutes(1)));
    assert_eq!(checks[1..], [(step("2", "a\nb\n", Span::seconds(10)), Span::seconds(30))]);
    assert_eq!(spec.setup.images, ["registry.example.com/team/train:1.4"]);
    assert_eq!(spec.setup.mirrors, ["backup.example.com"]);
}

#[test]
fn windows_line_endings_do_not_reach_the_shell() {
    assert_eq!(read(&format!("\u{feff}{}", FULL.replace('\n', "\r\n"))).unwrap(), read(FULL).unwrap());
}

#[test]
fn a_spec_reads_back_from_its_json() {
    let mut full = read(FULL).unwrap();
    full.bind("/opt/app", id("a"), true);
    full.bind("/etc/app.conf", id("b"), false);
    let bare = read("name: bare\nprepare:\nchecks: []\nfiles: {}").unwrap();
    assert_eq!(to_json(&bare.spec), serde_json::json!({"name": "bare"}));
    for draft in [full, bare] {
        assert_eq!(read(&to_json(&draft.spec).to_string()).unwrap(), draft);
    }
}

#[test]
fn a_refusal_is_one_line_with_the_place_and_the_cause() {
    let too_many = format!("prepare: [{}]", "a,".repeat(limits::POOL_ENTRIES + 1));
    for (second_line, cause) in [
        ("check: [a]", "nearest valid key is `checks`"),
        ("image: a", "nearest valid key is `images`"),
        ("provider: {type: local}", "no `max`"),
        ("provider: local", "write a map"),
        ("provider: {program: a}", "no `type`"),
        ("provider: {type: shh}", "`ssh`"),
        ("provider: {type: ec2}\nmax: 1", "the type ec2 needs `region`"),
        ("provider: {type: command}", "needs `program`"),
        ("provider: {type: local, image: a}", "unknown key \"image\""),
        ("provider: {type: local, poll: 0}", "above 0"),
        ("provider: {type: ssh, hosts: []}", "empty"),
        ("provider: {type: ssh, hosts: [-v]}", "not a host"),
        ("provider: {type: ssh, hosts: a b}", "not a host"),
        ("provider: {type: ssh, hosts: 'n[3-1]'}", "range"),
        ("provider: {type: ssh, hosts: 'n[1-3'}", "range"),
        ("provider: {type: ssh, hosts: ['n[1-3]', n2]}", "repeated"),
        ("provider: {type: ssh, hosts: 'n[0-4294967295]'}", "limit of 2,000"),
        ("provider: {type: ssh, hosts: 'r[1-99]n[1-99]'}", "limit of 2,000"),
        ("min: 1", "only a pool with a `provider`"),
        ("min: 3\nmax: 2\nprovider: {type: local}", "more than `max`"),
        ("min: 3\nprovider: {type: ssh, hosts: [a, b]}", "room for"),
        ("node: {gpus: 65}", "64"),
        ("node: {memory: 16}", "give a unit"),
        ("node: {price: $1}", "not a price"),
        ("node: {cpu: 1}", "nearest valid key is `cpus`"),
        ("shapes: [{}]\nnode: {}\nprovider: {type: local}", "keep one"),
        ("shapes: [{}]\nprovider: {type: ssh, hosts: a}", "`node`"),
        ("shapes: []\nprovider: {type: local}", "empty"),
        ("shapes: [{name: a}, {name: a}]\nprovider: {type: local}", "two shapes"),
        ("idle-timeout: 5m", "nearest valid key is `idle_timeout`"),
        ("user: batch:staff", "not a valid user name"),
        ("command: a", "a job"),
        ("name: again", "name"),
        ("labels: {a b: c}", "not a valid label"),
        ("files: [a]", "write a map"),
        ("files: {./app: /opt/app}", "comes first"),
        ("files: {/a/../b: b}", "`..`"),
        ("files: {/: b}", "cannot replace"),
        ("files: {/a: b, /a/: c}", "repeated"),
        ("files: {/a: }", "missing"),
        ("files: {/a: {file: b}}", "not the id"),
        ("prepare: [{name: a}]", "entry 1 has no command"),
        ("prepare: [a, ' ']", "entry 2 has no command"),
        ("prepare: [{run: [a, b]}]", "found a list"),
        ("prepare: [{run: a, timout: 1}]", "nearest valid key is `timeout`"),
        ("prepare: [{command: a}]", "nearest valid key is `run`"),
        ("prepare: [{run: a, every: 1}]", "only a check"),
        ("prepare: [echo a: b]", "quote the command"),
        ("prepare: [{run: a, name: x}, {run: b, name: x}]", "two entries"),
        ("checks: [{run: a, every: 0}]", "above 0"),
        ("checks: [{run: a, timeout: soon}]", "timeout: "),
        ("images: [Train]", "not an image"),
        ("mirrors: ['https://a.example']", "without https://"),
        (&too_many, "limit of 100"),
    ] {
        let message = read(&format!("name: a\n{second_line}")).unwrap_err().to_string();
        assert!(
            message.starts_with("pool.yaml:2: ") && message.contains(cause) && !message.contains('\n'),
            "{message}"
        );
    }
    let in_a_step = read("name: a\nchecks:\n- run: a\n  name: b\n  evry: 1s").unwrap_err().to_string();
    assert!(in_a_step.starts_with("pool.yaml:5: "), "{in_a_step}");
    for text in ["", "spot", "prepare: [a]", "name: a/b"] {
        assert!(read(text).unwrap_err().to_string().starts_with("pool.yaml"), "{text}");
    }
    assert!(read(&format!("name: a\n#{}", "x".repeat(1 << 20))).unwrap_err().is_too_large());
}

/// Also checks that it reads back from its JSON.
fn scaling(keys: &str) -> Scaling {
    let mut draft = read(&format!("name: a\n{keys}")).unwrap();
    if draft.unsent_agent.is_some() {
        draft.bind_agent(id("c"));
    }
    assert_eq!(read(&to_json(&draft.spec).to_string()).unwrap(), draft);
    draft.spec.scaling.unwrap()
}

#[test]
fn a_provider_needs_only_a_bound() {
    let local = scaling("provider: {type: local}\nmin: 2");
    assert_eq!((local.min, local.max, local.shapes.len()), (2, 2, 1));
    let spans = [local.provider.poll, local.provider.timeout, local.idle_timeout, local.join_timeout];
    assert_eq!(spans, [1, 60, 300, 600].map(Span::seconds));

    let node = "node: {cpus: 4, memory: 16GiB, gpus: 0}";
    let cloud =
        scaling(&format!("provider: {{type: command, program: /opt/my-cloud}}\n{node}\nmax: 500\nagent: ./arm"));
    assert_eq!((cloud.min, cloud.max, cloud.provider.poll, cloud.agent), (0, 500, Span::seconds(10), Some(id("c"))));
    assert_eq!((cloud.shapes[0].cpus, cloud.shapes[0].memory), (Some(Cpus::whole(4)), Some(Size::gib(16))));

    let docker = scaling("provider: {type: docker, image: debian, network: lab, volumes: ['/a:/b:ro']}\nmax: 1");
    assert!(
        matches!(&docker.provider.kind, ProviderKind::Docker { network: Some(_), volumes, .. } if volumes[0].read_only)
    );
}

#[test]
fn shapes_keep_their_order_and_share_a_default_price() {
    let shapes = "shapes: [{name: spot, spot: true, price: 0.000001, max: 9, options: {zone: 007}}, {labels: {a: b}}]";
    let pool = scaling(&format!("provider: {{type: local}}\nmax: 10\nprice: 0.29\n{shapes}"));
    let seen: Vec<_> = pool.shapes.iter().map(|it| (it.name.as_str(), it.spot, it.price, it.max)).collect();
    assert_eq!(seen, [("spot", true, Some(Money(1)), Some(9)), ("2", false, Some(Money(290_000)), None)]);
    assert_eq!([&pool.shapes[0].options["zone"], &pool.shapes[1].labels["a"]], ["007", "b"]);
}

#[test]
fn each_ssh_host_is_a_shape_for_one_machine() {
    let hosts = "['n[08-10]', 'ada@r[1-2,7]x[1].lab', head]";
    let pool =
        scaling(&format!("provider: {{type: ssh, hosts: {hosts}, options: [-p, 22]}}\nnode: {{cpus: 2}}\nmin: 1"));
    let names: Vec<_> = pool.shapes.iter().map(|shape| shape.name.as_str()).collect();
    assert_eq!(names, ["n08", "n09", "n10", "ada@r1x1.lab", "ada@r2x1.lab", "ada@r7x1.lab", "head"]);
    assert!(pool.shapes.iter().all(|shape| (shape.max, shape.cpus) == (Some(1), Some(Cpus::whole(2)))));
    assert_eq!((pool.min, pool.max), (1, 7));
}

fn hosts(value: &str, file: &[u8]) -> Result<String> {
    let pool = format!("name: lab\nprovider:\n  type: ssh\n  hosts: {value}");
    let spec = PoolDraft::parse_with("pool.yaml", pool.as_bytes(), &|_| Ok(file.to_vec()))?.spec;
    assert_eq!(read(&to_json(&spec).to_string()).unwrap().spec, spec);
    Ok(spec.scaling.unwrap().shapes.iter().map(|shape| shape.name.as_str()).collect::<Vec<_>>().join(" "))
}

#[test]
fn one_host_list_in_many_spellings() {
    let wide: Vec<u8> = "\u{feff}a\r\nn[1,3]\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (value, file) in [
        ("a, n[1,3]", &b""[..]),
        ("|\r\n    # rack 1\r\n    a,\r\n\r\n    n[1,3]  # new\r\n", b""),
        ("{file: h.txt}", &wide),
        ("{file: hosts}", b"# caf\xe9\nHostname\n a \n\nn[1,3] # new"),
        ("{file: h.txt}", b"IP\na\nn[1,3]"),
        ("{file: h.txt}", b"Name\na\nn[1,3]"),
        ("{file: h.txt}", b"private_ip\na\nn[1,3]"),
        ("{file: h.txt}", b"Our lab\nMay 2020\n\nHost\na\nn[1,3]"),
        ("{file: h.txt}", b"Our lab\r\n\r\nRack\tHost Name\r\n1\ta\r\n2\tn[1,3]\r\n"),
        ("{file: h.txt}", b"H100 nodes\nhosts\na\nn[1,3]"),
        ("{file: h.txt}", b"Lab\t\nhost\tcpus\na\t1\nn[1,3]\t2"),
        ("{file: hosts}", b"host;rack\na;1\nn[1,3];2\n"),
        ("{file: h.csv}", b"Our lab;\r\nRoom; Host Name \r\n\"1\n2\";a\r\n;\r\nK\xf6ln;n[1,3]\r\n"),
    ] {
        assert_eq!(hosts(value, file).unwrap(), "a n1 n3", "{value}");
    }
}

#[test]
fn an_unclear_host_file_is_refused_with_its_line() {
    for (name, file, cause) in [
        ("h.txt", "a\n\nb slots=4\n", "h.txt:3: \"b slots=4\" is not a host"),
        ("h.txt", "b slots=4\na\n", "h.txt:1: \"b slots=4\" is not a host"),
        ("h.txt", "a\t1\nb\t2\n", "h.txt:1: \"a\\t1\" is not a host"),
        ("h.txt", "b slots=4\nhosts\na\n", "h.txt:1: \"b slots=4\" is not a host"),
        ("h.txt", "a\nname,ip\nd,e\n", "h.txt:2: \"name,ip\" is not a host"),
        ("h.txt", "Lab\nhosts\na\n", "h.txt:2: \"hosts\" may be a heading under a title"),
        ("h.txt", "a\nb\na\n", "h.txt:3: \"a\" is repeated"),
        ("h.txt", "node\na\n", "h.txt:1: \"node\" may be a heading or a host"),
        ("h.csv", "Hosts\nIP\na\n", "h.csv:2: \"IP\" looks like a header"),
        ("h.csv", "a\nb\n", "h.csv:1: no column is named `host`"),
    ] {
        let error = hosts(&format!("{{file: {name}}}"), file.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(&format!("pool.yaml:4: hosts: {cause}")), "{error}");
    }
    let over_the_api = read("name: lab\nprovider: {type: ssh, hosts: {file: h.txt}}").unwrap_err();
    assert!(over_the_api.to_string().contains("only `muster pool apply` reads a file"));
}

#[test]
fn a_node_without_a_provider_is_only_warned_of() {
    let draft = read("name: a\nnode: {cpus: 4}").unwrap();
    assert_eq!(draft.spec.scaling, None);
    assert!(draft.warnings[0].starts_with("pool.yaml:2: node: ignored"), "{:?}", draft.warnings);
}

#[test]
fn a_cloud_has_a_shape_for_each_machine_type_in_each_zone() {
    let file = "name: p\nmax: 9\nprovider: {type: ec2, region: r, image: i, zones: [a, b], request: {Count: 1, Id: '1'}}\n\
                shapes: [{name: spot, spot: true, machine_types: [big, small]}, {max: 2, machine_types: big, zones: c}]";
    let spec = PoolDraft::parse("pool.yaml", file.as_bytes()).unwrap().spec;

    let shapes = &spec.scaling.as_ref().unwrap().shapes;
    let names: Vec<_> = shapes.iter().map(|shape| shape.name.as_str()).collect();
    assert_eq!(names, ["spot/big/a", "spot/big/b", "spot/small/a", "spot/small/b", "2/big/c"]);
    assert_eq!(to_json(&spec)["provider"]["request"], serde_json::json!({"Count": 1, "Id": "1"}));
    assert_eq!(PoolDraft::parse("pool.json", to_json(&spec).to_string().as_bytes()).unwrap().spec, spec);
}
