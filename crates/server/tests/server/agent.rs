//! An agent that a test plays by hand.

use muster_model::{
    AssignmentId, Cpus, Place, Resources, Size, Stream,
    exit::{End, Exit, Output, Status},
    records::{Fitness, Health, Offer},
};
use muster_protocol::{
    link::{Hello, Inventory, Order, ToAgent, ToServer},
    wire,
};
use reqwest::{RequestBuilder, Upgraded};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::cluster::{Cluster, DEADLINE, eventually};

pub struct Agent {
    pub credential: String,
    pub link: Upgraded,
}

pub fn hello(name: &str) -> Hello {
    let capacity = Resources::new(Cpus::whole(1), Size::gib(1));
    Hello {
        name: name.into(),
        offer: Offer { pool: "default".into(), capacity, ..Offer::default() },
        place: Place::default(),
        session: 1,
        held: Vec::new(),
        inventory: Inventory::Complete,
        has_setup: false,
    }
}

pub fn inline(stdout: &[u8]) -> Output {
    Output::Inline { stdout: stdout.to_vec(), stderr: Vec::new() }
}

impl Agent {
    pub async fn dial(cluster: &Cluster, credential: &str, token: &str) -> Self {
        let request = cluster.request_as(credential, &format!("GET {}", wire::LINK_PATH));
        let request = request.header("connection", "upgrade").header("upgrade", wire::LINK_PROTOCOL);
        let response = request.header(wire::JOIN_TOKEN_HEADER, token).send().await.unwrap();
        Self { credential: credential.into(), link: response.upgrade().await.unwrap() }
    }

    pub async fn join(cluster: &Cluster, name: &str) -> Self {
        let mut agent = Self::dial(cluster, &format!("secret-of-{name}"), &cluster.join_token()).await;
        assert!(matches!(agent.greet(hello(name)).await, Some(ToAgent::Welcome(_))));
        let Some(ToAgent::Setup(setup)) = agent.receive().await else { panic!("the node got no setup") };
        agent
            .send(ToServer::Health(Health { revision: Some(setup.revision()), fitness: Fitness::Fit, user: None }))
            .await;
        let route = format!("GET /v1/nodes/{name}");
        eventually(async || (cluster.ok(&route).await["state"] != "preparing").then_some(())).await;
        agent
    }

    pub async fn greet(&mut self, hello: Hello) -> Option<ToAgent> {
        self.send(ToServer::Hello(Box::new(hello))).await;
        self.receive().await
    }

    pub async fn send(&mut self, message: ToServer) {
        let mut frame = Vec::new();
        wire::encode(&message, &mut frame);
        self.link.write_all(&frame).await.unwrap();
        self.link.flush().await.unwrap();
    }

    /// `None` once the link is closed.
    pub async fn receive(&mut self) -> Option<ToAgent> {
        let frame = async {
            let mut frame = vec![0; self.link.read_u32().await.ok()? as usize];
            self.link.read_exact(&mut frame).await.unwrap();
            Some(wire::decode(&frame).unwrap())
        };
        tokio::time::timeout(DEADLINE, frame).await.expect("the server is silent")
    }

    pub async fn order(&mut self) -> Order {
        loop {
            if let ToAgent::Assign(order) = self.receive().await.unwrap() {
                return order;
            }
        }
    }

    pub async fn finish(&mut self, id: AssignmentId, code: u8, output: Output) {
        self.send(ToServer::Finished(id, Exit { output, ..End::Finished(Status::Code(code)).into() })).await;
    }

    pub fn ship(&self, cluster: &Cluster, id: AssignmentId, stream: Stream, at: u64, bytes: &[u8]) -> RequestBuilder {
        let route = format!("POST {}", wire::output_path(id, stream, at));
        cluster.request_as(&self.credential, &route).body(bytes.to_vec())
    }
}
