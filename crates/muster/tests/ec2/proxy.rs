//! What moto lacks of EC2: client tokens, limits, small pages, refusals, lost replies, and machines that boot.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_testkit::{Value, json};

use crate::{
    clouds::{
        Fake,
        http::{Request, Response, Server},
        world::{Act, Call, World},
    },
    moto::{self, Account, Moto, REGION, texts},
};

pub type Form = BTreeMap<String, String>;
pub const SECRET: &str = "a-secret-key";

pub struct Ec2 {
    pub proxy: Arc<Proxy>,
    pub image: String,
    server: Server,
    _moto: Arc<Moto>,
}

pub struct Proxy {
    pub account: Account,
    world: Arc<World>,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// By client token, with the answer.
    pub launches: BTreeMap<String, (Form, Response)>,
    /// The access key of each request.
    pub keys: Vec<String>,
    /// The answer to every request.
    pub outage: Option<Response>,
    /// These two are by instance id.
    names: BTreeMap<String, String>,
    ends: BTreeMap<String, Option<Response>>,
}

pub fn error(status: u16, code: &str, message: &str) -> Response {
    let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    Response::new(status, format!("<Response><Errors>{error}</Errors><RequestID>1</RequestID></Response>"))
}

impl Proxy {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self, request: &Request) -> Option<Response> {
        let scope = request.header("authorization").and_then(|it| it.strip_prefix("AWS4-HMAC-SHA256 Credential="));
        let [key, _, REGION, service, ..] = scope.unwrap_or_default().split('/').collect::<Vec<_>>()[..] else {
            return Some(error(401, "AuthFailure", "the request is not signed for this region"));
        };
        self.state().keys.push(key.to_owned());
        if let Some(outage) = self.state().outage.clone() {
            return Some(outage);
        }
        let body = String::from_utf8_lossy(&request.body);
        if service == "ssm" {
            return self.account.ssm(request.header("x-amz-target")?, &body);
        }
        let form: Form = form_urlencoded::parse(&request.body).into_owned().collect();
        let call = match form["Action"].as_str() {
            "RunInstances" if !form.contains_key("DryRun") => {
                Call::launch(&form["ClientToken"], &form["InstanceType"], &body)
            }
            "TerminateInstances" => Call::terminate(&self.state().names[&form["InstanceId.1"]]),
            "DescribeInstances" if !form.contains_key("Filter.2.Name") => Call::list(),
            _ => return self.account.send(&body),
        };
        let name = call.name.clone();
        let obey = || match form["Action"].as_str() {
            "RunInstances" => self.launch(&form, &body),
            "TerminateInstances" => self.terminate(&name, &form["InstanceId.1"]),
            _ => self.account.send(&body.replace("MaxResults=500", "MaxResults=1")),
        };
        match self.world.decide(call) {
            Act::Obey => obey(),
            Act::LoseReply => obey().and(None),
            Act::Fail => Some(error(500, "InternalError", "An internal error has occurred")),
            Act::NoCapacity => Some(error(500, Ec2::NO_CAPACITY, "There is none of this type in this zone")),
            Act::NoQuota => Some(error(400, Ec2::NO_QUOTA, "You have requested more than your limit")),
            Act::Empty => {
                Some(Response::new(200, "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>"))
            }
        }
    }

    /// EC2 terminates an instance any number of times, and moto only once.
    fn terminate(&self, name: &str, id: &str) -> Option<Response> {
        self.world.vms.end(name);
        let form = format!("Action=TerminateInstances&Version=2016-11-15&InstanceId.1={id}");
        self.state().ends.entry(id.to_owned()).or_insert_with(|| self.account.send(&form)).clone()
    }

    fn launch(&self, form: &Form, body: &str) -> Option<Response> {
        let (token, script) = (&form["ClientToken"], STANDARD.decode(&form["UserData"]).unwrap());
        if token.len() > 64 || !token.is_ascii() || script.len() > 16 << 10 {
            return Some(error(400, "InvalidParameterValue", "The client token or the user data is too long"));
        }
        let mut state = self.state();
        if let Some((first, answer)) = state.launches.get(token) {
            let mismatch = error(400, "IdempotentParameterMismatch", "The token was used with other arguments");
            return Some(if first == form { answer.clone() } else { mismatch });
        }
        let answer = self.account.send(body)?;
        if answer.status == 200 {
            state.names.insert(texts(&answer.body, "instanceId").remove(0), token.clone());
            state.launches.insert(token.clone(), (form.clone(), answer.clone()));
            // Where cloud-init puts it, under /var/lib.
            let scripts = self.world.vms.folder(token).join("cloud/instance/scripts");
            fs::create_dir_all(&scripts).and_then(|()| fs::write(scripts.join("part-001"), script)).unwrap();
            let mut command = self.world.vms.program(token, "/bin/sh");
            command.arg(scripts.join("part-001"));
            self.world.vms.boot_with(token, command);
        }
        Some(answer)
    }
}

impl Fake for Ec2 {
    const NO_CAPACITY: &str = "InsufficientInstanceCapacity";
    const NO_QUOTA: &str = "VcpuLimitExceeded";

    fn lack() -> Option<&'static str> {
        moto::python().is_none().then_some("it needs the moto that scripts/tools installs")
    }

    fn start(world: &Arc<World>) -> Self {
        let moto = Moto::shared();
        let proxy = Arc::new(Proxy { account: moto.account(), world: world.clone(), state: Mutex::default() });
        let image = texts(&proxy.account.ask("RegisterImage", "Name=linux"), "imageId").remove(0);
        let shared = proxy.clone();
        Self { proxy, image, server: Server::start(move |request| shared.answer(&request)), _moto: moto }
    }

    fn env(&self) -> Vec<(String, String)> {
        let env =
            [("AWS_ACCESS_KEY_ID", "KEY"), ("AWS_SECRET_ACCESS_KEY", SECRET), ("AWS_EC2_METADATA_DISABLED", "true")];
        env.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    fn provider(&self) -> Value {
        json!({"type": "ec2", "region": REGION, "endpoint": self.server.url(), "image": self.image,
            "machine_types": ["m5.large", "c5.large"], "disk": "20GiB"})
    }

    fn machines(&self) -> Vec<String> {
        let state = self.proxy.state();
        let living =
            self.proxy.account.ask("DescribeInstances", "Filter.1.Name=instance-state-name&Filter.1.Value.1=running");
        texts(&living, "instanceId").iter().map(|id| state.names[id].clone()).collect()
    }

    fn litter(&self) -> Vec<String> {
        let loose = self.proxy.account.ask(
            "DescribeVolumes",
            "Filter.1.Name=status&Filter.1.Value.1=available&Filter.2.Name=tag-key&Filter.2.Value.1=muster-machine",
        );
        texts(&loose, "volumeId")
    }

    fn add_untagged(&self, name: &str) {
        let tag = "TagSpecification.1.ResourceType=instance&TagSpecification.1.Tag.1.Key=Name";
        let form = format!("ImageId={}&MinCount=1&MaxCount=1&{tag}&TagSpecification.1.Tag.1.Value={name}", self.image);
        let mut state = self.proxy.state();
        state.names.insert(texts(&self.proxy.account.ask("RunInstances", &form), "instanceId").remove(0), name.into());
    }

    fn take_away(&self, name: &str) {
        let id = self.proxy.state().names.iter().find(|(_, it)| *it == name).unwrap().0.clone();
        assert_eq!(self.proxy.terminate(name, &id).unwrap().status, 200);
    }
}
