//! Azure Resource Manager, with one resource group.

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_testkit::{Value, json};

use crate::{
    clouds::{
        http::Response,
        world::{Act, Call, World},
    },
    description::{AZURE, Asked, Description, text},
    desk::{Books, Operation, Platform, SECRET},
};

pub const GROUP: &str = "/subscriptions/1234/resourceGroups/lab";
const SIZES: [&str; 2] = ["Standard_D2s_v5", "Standard_D2as_v5"];

pub struct Azure;

/// From the resource provider's collection on.
fn steps(asked: &Asked) -> (&str, Vec<&str>) {
    let rest = asked.path.split_once("/providers/").map_or("", |(_, rest)| rest);
    (&asked.method, rest.split('/').skip(1).collect())
}

fn ok(body: Value) -> Response {
    Response::new(200, body)
}

fn missing(asked: &Asked) -> Response {
    Azure::error(404, "ResourceNotFound", &format!("The resource '{}' was not found.", asked.path))
}

fn without_view(machine: &Value) -> Value {
    let mut machine = machine.clone();
    machine["properties"].as_object_mut().unwrap().remove("instanceView");
    machine
}

fn set_state(machine: &mut Value, provisioning: &str, status: Value) {
    machine["properties"]["provisioningState"] = provisioning.into();
    machine["properties"]["instanceView"] = json!({"statuses": [status]});
}

fn address_of(books: &Books, operation: usize) -> String {
    format!("{}/subscriptions/1234/providers/Microsoft.Compute/operations/{operation}", books.url)
}

fn create(books: &mut Books, asked: &Asked, name: &str, act: Act) -> Response {
    if books.machines.contains_key(name) {
        if asked.headers.get("if-none-match").is_none_or(|tag| tag != "*") {
            books.complaints.push(format!("{name} would have been updated"));
        }
        return Azure::error(412, "PreconditionFailed", "It exists.");
    }
    if act == Act::NoQuota {
        return Azure::error(409, "OperationNotAllowed", Azure::NO_QUOTA);
    }
    let mut machine = asked.body.clone();
    machine["name"] = name.into();
    machine["properties"]["osProfile"].as_object_mut().unwrap().remove("customData");
    set_state(&mut machine, "Creating", json!({"code": "ProvisioningState/creating"}));
    let number = books.begin(name, Some(&asked.body), "", act);
    books.machines.insert(name.to_owned(), machine.clone());
    Response::new(201, without_view(&machine)).header("azure-asyncoperation", address_of(books, number))
}

/// A creation is followed by its status, and a delete by its location, so that both ways are used.
fn progress(Operation { launch, act, is_done, .. }: &Operation) -> Response {
    match (launch, is_done) {
        (None, _) => Response::new(if *is_done { 200 } else { 202 }, ""),
        (_, false) => ok(json!({"status": "InProgress"})),
        _ if *act != Act::NoCapacity => ok(json!({"status": "Succeeded"})),
        _ => ok(json!({"status": "Failed", "error": {"code": "ZonalAllocationFailed", "message": Azure::NO_CAPACITY}})),
    }
}

fn list(books: &Books, asked: &Asked, entries: Vec<Value>) -> Response {
    let (value, next) = Books::page(entries.into_iter(), asked.query.get("$filter"));
    let mut page = json!({"value": value});
    if let Some(next) = next {
        // The real link is opaque. This one keeps to the parameters that are described.
        let version = &asked.query["api-version"];
        page["nextLink"] = format!("{}{}?api-version={version}&$filter={next}", books.url, asked.path).into();
    }
    ok(page)
}

impl Platform for Azure {
    const NO_CAPACITY: &str = "do not have sufficient capacity";
    const NO_QUOTA: &str = "exceeding approved Total Regional Cores quota";
    const TAGS: &str = "tags";

    fn description() -> Option<&'static Description> {
        AZURE.as_ref()
    }

    fn is_undescribed(path: &str) -> bool {
        path.contains("/Microsoft.Network/") || path.contains("/Microsoft.Compute/operations/")
    }

    fn env(_: &World, url: &str) -> Vec<(String, String)> {
        let variables = [
            ("AZURE_POD_IDENTITY_AUTHORITY_HOST", url),
            ("AZURE_AUTHORITY_HOST", url),
            ("AZURE_CLIENT_ID", "muster"),
            ("AZURE_TENANT_ID", "lab.example"),
            ("AZURE_CLIENT_SECRET", SECRET),
        ];
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    fn provider(url: &str) -> Value {
        json!({"type": "azure", "endpoint": url, "subscription": "1234", "resource_group": "lab",
            "region": "westeurope", "image": "Canonical:ubuntu-24_04-lts:server:latest", "machine_types": SIZES,
            "zones": ["1"], "subnet": "net/batch", "ssh_key": "ssh-ed25519 AAAA"})
    }

    fn bare_machine(name: &str) -> Value {
        let mut machine = json!({"name": name, "location": "westeurope"});
        set_state(&mut machine, "Succeeded", json!({"code": "PowerState/running"}));
        machine
    }

    fn error(status: u16, code: &str, message: &str) -> Response {
        Response::new(status, json!({"error": {"code": code, "message": message}}))
    }

    fn throttle() -> Response {
        Self::error(429, "OperationNotAllowed", "Too many requests for the quota of this subscription.")
    }

    fn call_in(asked: &Asked) -> Option<Call> {
        let ((method, steps), body) = (steps(asked), &asked.body);
        match (method, &steps[..]) {
            ("PUT", ["virtualMachines", name]) => {
                Some(Call::launch(name, text(&body["properties"]["hardwareProfile"]["vmSize"]), &body.to_string()))
            }
            ("GET", ["virtualMachines"]) => Some(Call::list()),
            ("DELETE", ["virtualMachines", name]) => Some(Call::terminate(name)),
            _ => None,
        }
    }

    fn answer(books: &mut Books, asked: &Asked, act: Act) -> Response {
        let (method, steps) = steps(asked);
        match (method, &steps[..]) {
            ("GET", ["operations", number]) => progress(&books.operations[number.parse::<usize>().unwrap()]),
            ("GET", ["skus"]) => {
                let places = [json!({"location": "westeurope", "zones": ["1", "2"]})];
                let barred = [json!({"type": "Zone", "restrictionInfo": {"zones": ["2"]}})];
                let sku = |name| json!({"resourceType": "virtualMachines", "name": name, "locationInfo": places, "restrictions": barred});
                ok(json!({"value": SIZES.map(sku)}))
            }
            ("GET", ["locations", "westeurope", .., "ubuntu-24_04-lts", "skus", "server", "versions"]) => ok(json!([])),
            ("GET", ["locations", ..]) => missing(asked),
            _ if !asked.path.starts_with(GROUP) => Self::error(404, "ResourceGroupNotFound", "There is no such group."),
            ("GET", ["virtualNetworks", "net", "subnets", "batch"]) => ok(json!({})),
            ("PUT", ["virtualMachines", name]) => create(books, asked, name, act),
            ("GET", ["virtualMachines"]) => {
                list(books, asked, books.machines.values().filter(|_| act != Act::Empty).map(without_view).collect())
            }
            ("GET", ["virtualMachines", name]) => match books.machines.get(*name) {
                Some(machine) if asked.query.get("$expand").is_some_and(|it| it == "instanceView") => {
                    ok(machine.clone())
                }
                machine => machine.map(without_view).map_or(missing(asked), ok),
            },
            ("DELETE", ["virtualMachines", name]) => {
                let Some(machine) = books.machines.get_mut(*name) else { return Response::new(204, "") };
                machine["properties"]["provisioningState"] = "Deleting".into();
                let number = books.begin(name, None, "", act);
                Response::new(202, "").header("location", address_of(books, number))
            }
            ("GET", [collection]) => ok(json!({"value": books.parts_in(collection)})),
            ("DELETE", [collection, name]) => {
                books.parts.remove(&((*collection).to_owned(), (*name).to_owned()));
                Response::new(200, "")
            }
            _ => missing(asked),
        }
    }

    /// Whatever the machine's delete would not take with it is litter from the start.
    fn finish(books: &mut Books, world: &World, Operation { machine: name, launch, act, .. }: &Operation) {
        let (launch, has_failed) = (launch.as_ref().unwrap(), *act == Act::NoCapacity);
        let card = &launch["properties"]["networkProfile"]["networkInterfaceConfigurations"][0];
        let address = &card["properties"]["ipConfigurations"][0]["properties"]["publicIPAddressConfiguration"];
        let disk = json!({"tags": launch["tags"], "properties": launch["properties"]["storageProfile"]["osDisk"]});
        for (collection, part) in [("networkInterfaces", card), ("publicIPAddresses", address), ("disks", &disk)] {
            if !part.is_null() && (has_failed || part["properties"]["deleteOption"] != "Delete") {
                let name = format!("{name}-{collection}");
                let part = json!({"name": name, "tags": part["tags"], "properties": {"osType": "Linux"}});
                books.parts.insert((collection.to_owned(), name), part);
            }
        }
        let machine = books.machines.get_mut(name).unwrap();
        if has_failed {
            let status =
                json!({"code": "ProvisioningState/failed/ZonalAllocationFailed", "message": Self::NO_CAPACITY});
            set_state(machine, "Failed", status);
        } else {
            set_state(machine, "Succeeded", json!({"code": "PowerState/running"}));
            world.vms.boot(name, &Self::script_of(launch));
        }
    }

    /// What cloud-init would run at every boot.
    fn script_of(launch: &Value) -> String {
        let data = STANDARD.decode(text(&launch["properties"]["osProfile"]["customData"])).unwrap();
        let config: Value = serde_json::from_slice(data.strip_prefix(b"#cloud-config\n").unwrap()).unwrap();
        let file = &config["write_files"][0];
        assert!(text(&file["path"]).starts_with("/var/lib/cloud/scripts/per-boot/") && file["permissions"] == "0700");
        text(&file["content"]).to_owned()
    }

    fn switch_off(machine: &mut Value) {
        set_state(machine, "Succeeded", json!({"code": "PowerState/deallocated"}));
    }

    fn misspellings() -> Vec<(Value, &'static str)> {
        let of_machine = |properties: Value| json!({"properties": properties});
        vec![
            (of_machine(json!({"storageProfile": {"osDisk": {"diskSizeGb": 64}}})), "osDisk.diskSizeGb is not a field"),
            (of_machine(json!({"priority": "Cheap"})), "priority cannot be"),
            (of_machine(json!({"vmId": "1"})), "vmId is only for output"),
            (of_machine(json!({"storageProfile": {"dataDisks": [{"lun": 0}]}})), "createOption is missing"),
        ]
    }

    fn wrong_settings() -> Vec<(Value, &'static str)> {
        vec![
            (json!({"resource_group": "other"}), "ResourceGroupNotFound"),
            (json!({"image": "ubuntu"}), "PUBLISHER:OFFER:SKU:VERSION"),
            (json!({"image": "Canonical:ubuntu-2:server:latest"}), "`image`: Azure says"),
            (json!({"subnet": "net/lost"}), "`subnet`: Azure says"),
            (json!({"ssh_key": "~/.ssh/id_rsa.pub"}), "text of a public key"),
            (json!({"request": {"properties": {"osProfile": {"customData": ""}}}}), "customData"),
        ]
    }
}
