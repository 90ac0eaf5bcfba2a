//! Each cloud's `provider` and `node_config`.

use crate::{Yaml, azure, tree::At};

pub type Keys = Vec<(&'static str, Yaml)>;

const OTHER_FIELD: &str = "Muster has no key for it; if you need it, put it under the shape's `request`";
/// Members of RunInstances that mean the same under Muster.
const AWS_MEMBERS: &[&str] =
    &["Placement", "CapacityReservationSpecification", "CpuOptions", "EbsOptimized", "MetadataOptions", "Monitoring"];

#[derive(Clone, Copy, PartialEq)]
pub enum Cloud {
    Aws,
    Gcp,
    Azure,
}

impl Cloud {
    pub fn provider(self, root: &At) -> Keys {
        let provider = root.get("provider");
        let needed =
            |from, to: &'static str, wanted| (to, provider.get(from).word_or_blank(&format!("provider.{to}"), wanted));
        let mut keys = match self {
            Self::Aws => vec![("type", "ec2".into()), needed("region", "region", "the region")],
            Self::Gcp => vec![("type", "gce".into()), needed("project_id", "project", "the id of the project")],
            Self::Azure => vec![
                ("type", "azure".into()),
                needed("subscription_id", "subscription", azure::SUBSCRIPTION),
                needed("resource_group", "resource_group", azure::GROUP),
                needed("location", "region", "the region"),
                ("subnet", Yaml::blank(azure::SUBNET)),
                ("ssh_key", Yaml::blank(azure::SSH_KEY)),
            ],
        };
        match zones(&provider.get("availability_zone")) {
            None if self == Self::Gcp => keys.push(("zones", Yaml::list([Yaml::blank("a zone")]))),
            zones => keys.extend(zones),
        }
        if self == Self::Gcp {
            provider.get("region").leave("the zones say it");
        }
        provider.get("use_internal_ips").leave("the agent dials the server, at whichever address that advertises");
        keys
    }

    pub fn machine(self, config: &At) -> Keys {
        config.leave(OTHER_FIELD);
        match self {
            Self::Aws => of_aws(config),
            Self::Gcp => of_gcp(config),
            Self::Azure => of_azure(&config.get("azure_arm_parameters")),
        }
    }
}

fn zones(at: &At) -> Option<(&'static str, Yaml)> {
    let listed = at.take_texts("zones").into_iter().flat_map(|text| text.split(',')).map(str::trim);
    let zones = Vec::from_iter(listed.filter(|zone| !["", "auto", "none"].contains(&&*zone.to_ascii_lowercase())));
    (!zones.is_empty()).then(|| ("zones", Yaml::list(zones)))
}

fn machine_type(at: &At) -> (&'static str, Yaml) {
    ("machine_types", Yaml::list([at.word_or_blank("machine_types", "the type of the machines")]))
}

fn disk(gigabytes: &At) -> Option<(&'static str, Yaml)> {
    gigabytes.take_number::<u32>("disk").map(|size| ("disk", format!("{size}GiB").into()))
}

fn word(at: &At, key: &'static str) -> Option<(&'static str, Yaml)> {
    at.take_word(key).map(|text| (key, text.into()))
}

fn filled(key: &'static str, value: Yaml) -> Option<(&'static str, Yaml)> {
    (!value.is_empty()).then_some((key, value))
}

fn spot(at: &At, words: &[&str]) -> Option<(&'static str, Yaml)> {
    at.take("spot")?;
    (at.flag() == Some(true) || words.iter().any(|word| at.is(word))).then(|| ("spot", Yaml::text(true)))
}

fn of_aws(config: &At) -> Keys {
    let image = config.get("ImageId");
    let image = if image.is("latest_dlami") {
        image.leave("only Ray knows this name");
        image.nothing()
    } else {
        image
    };
    let image = image.word_or_blank("image", "the id of an AMI in this region");
    let mut keys = vec![machine_type(&config.get("InstanceType")), ("image", image)];
    let (mut request, mut volumes) = (Vec::new(), Vec::new());
    for device in config.get("BlockDeviceMappings").items() {
        let name = device.get("DeviceName");
        if !name.is("/dev/sda1") && !name.is("/dev/xvda") {
            volumes.push(device.take_whole("request"));
            continue;
        }
        name.take("disk");
        keys.extend(disk(&device.get("Ebs.VolumeSize")));
        let others = device.get("Ebs").entries().into_iter().filter(|(key, _)| *key != "VolumeSize");
        let others = filled("Ebs", Yaml::map(others.map(|(key, value)| (key, value.take_whole("request")))));
        volumes.extend(others.map(|ebs| Yaml::map([ebs])));
    }
    request.extend(filled("BlockDeviceMappings", Yaml::List(volumes)));
    keys.extend(spot(&config.get("InstanceMarketOptions.MarketType"), &["spot"]));
    if let Some(price) = config.get("InstanceMarketOptions.SpotOptions.MaxPrice").take_word("request") {
        request.push(("InstanceMarketOptions", Yaml::map([("SpotOptions", Yaml::map([("MaxPrice", price)]))])));
    }
    keys.extend(filled("zones", Yaml::list(config.get("SubnetIds").or(config.get("SubnetId")).take_texts("zones"))));
    keys.extend(filled("security_groups", Yaml::list(config.get("SecurityGroupIds").take_texts("security_groups"))));
    keys.extend(word(&config.get("IamInstanceProfile.Arn").or(config.get("IamInstanceProfile.Name")), "identity"));
    keys.extend(word(&config.get("KeyName"), "key_name"));
    let mut tags = Vec::new();
    for group in config.get("TagSpecifications").items().iter().filter(|group| group.get("ResourceType").is("instance"))
    {
        group.get("ResourceType").take("tags");
        let pairs = group.get("Tags").items();
        tags.extend(
            pairs.iter().filter_map(|tag| Some((tag.get("Key").take("tags")?, tag.get("Value").take_as_text("tags")))),
        );
    }
    config.get("TagSpecifications").leave("the instance's `tags` go on its volumes and interfaces too");
    keys.extend(filled("tags", Yaml::map(tags)));
    let members = AWS_MEMBERS.iter().filter(|member| config.get(member).is_set());
    request.extend(members.map(|member| (*member, config.get(member).take_whole("request"))));
    config.get("UserData").leave("Muster's own script is the user data; make this a step of `prepare`");
    keys.extend(filled("request", Yaml::map(request)));
    keys
}

fn of_gcp(config: &At) -> Keys {
    let boot = config.get("disks").items().into_iter().find(|disk| disk.get("boot").flag() == Some(true));
    let boot = boot.unwrap_or_else(|| config.nothing());
    boot.get("boot").take("disk");
    boot.leave_all(&[("autoDelete type", "the boot disk is always a persistent one, and is deleted with its machine")]);
    let image = boot.get("initializeParams.sourceImage").word_or_blank("image", "the image, as PROJECT/FAMILY");
    let mut keys = vec![machine_type(&config.get("machineType")), ("image", image)];
    keys.extend(disk(&boot.get("initializeParams.diskSizeGb")));
    // Ray's examples write `scheduling` as a list of maps.
    let scheduling = config.get("scheduling").items();
    let asked = scheduling.iter().flat_map(|part| [part.get("preemptible"), part.get("provisioningModel")]);
    keys.extend(Vec::from_iter(asked.filter_map(|at| spot(&at, &["spot"]))).pop());
    keys.extend(word(&config.get("serviceAccounts").first().get("email"), "identity"));
    let interface = config.get("networkInterfaces").first();
    keys.extend(word(&interface.get("network"), "network"));
    keys.extend(word(&interface.get("subnetwork"), "subnet"));
    if config.get("labels").is_set() {
        keys.push(("tags", config.get("labels").take_whole("tags")));
    }
    let accelerators = config.get("guestAccelerators").items().into_iter().filter_map(|accelerator| {
        let kind = accelerator.get("acceleratorType").take("request")?.rsplit('/').next()?;
        let count = accelerator.get("acceleratorCount").take("request").unwrap_or("1");
        Some(Yaml::map([("acceleratorType", kind), ("acceleratorCount", count)]))
    });
    let mut request = Vec::from_iter(filled("guestAccelerators", Yaml::list(accelerators)));
    if let Some(policy) = scheduling.iter().find_map(|part| part.get("onHostMaintenance").take("request")) {
        request.push(("scheduling", Yaml::map([("onHostMaintenance", policy)])));
    }
    keys.extend(filled("request", Yaml::map(request)));
    keys
}

fn of_azure(config: &At) -> Keys {
    let image = azure::image(config, ["imagePublisher", "imageOffer", "imageSku", "imageVersion"], "imageId");
    let mut keys = vec![machine_type(&config.get("vmSize")), ("image", image)];
    keys.extend(disk(&config.get("osDiskSize")));
    keys.extend(zones(&config.get("availability_zone")));
    keys.extend(spot(&config.get("priority"), &["spot", "low"]));
    if let Some(price) = config.get("billingProfile.maxPrice").take_word("request") {
        let billing = Yaml::map([("billingProfile", Yaml::map([("maxPrice", price)]))]);
        keys.push(("request", Yaml::map([("properties", billing)])));
    }
    keys
}
