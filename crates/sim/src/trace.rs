//! Messages as they read in a trace. `None` is one too frequent to be worth a line.

use muster_protocol::link::{ToAgent, ToServer};

pub fn to_server(message: &ToServer) -> Option<String> {
    Some(match message {
        ToServer::Heartbeat | ToServer::GpuReadings(_) => return None,
        ToServer::Gpus(gpus) => format!("GPU faults: {:?}", Vec::from_iter(gpus.iter().map(|gpu| &gpu.fault))),
        ToServer::Hello(hello) => {
            let held: Vec<_> = hello.held.iter().map(|held| format!("#{} {:?}", held.id, held.phase)).collect();
            let (name, inventory, place) = (&hello.name, hello.inventory, hello.place);
            format!(
                "hello from {name} (boot {}, folder {}), {inventory:?}: [{}]",
                place.boot,
                place.folder,
                held.join(", ")
            )
        }
        ToServer::Failing(id) => format!("#{id} has failed"),
        ToServer::Delayed(id, cause) => format!("#{id} is delayed: {cause}"),
        ToServer::Health(health) => format!("{:?}", health.fitness),
        ToServer::Claim(claim) => format!("#{} asks to publish, round {}", claim.id, claim.ask?.round),
        ToServer::Notice => "notice".to_owned(),
        ToServer::LogShipped => "log shipped".to_owned(),
        ToServer::Pong(_) => "pong".to_owned(),
        ToServer::Started(id) => format!("#{id} started"),
        ToServer::Finished(id, exit) => format!("#{id} ended: {:?}, finding {:?}", exit.end, exit.finding),
        ToServer::Released(id) => format!("#{id} released"),
    })
}

pub fn to_agent(message: &ToAgent) -> Option<String> {
    Some(match message {
        ToAgent::Heartbeat | ToAgent::Job(..) | ToAgent::JobOver(_) => return None,
        ToAgent::Setup(setup) => format!("setup {:x}", setup.revision().0),
        ToAgent::Repair(reason) => format!("repair: {reason}"),
        ToAgent::Farewell(_) => "farewell".to_owned(),
        ToAgent::Exec { id, .. } => format!("exec beside {id}"),
        ToAgent::TrustGpus => "trust the GPUs".to_owned(),
        ToAgent::Ping(_) => "ping".to_owned(),
        ToAgent::Welcome(_) => "welcome".to_owned(),
        ToAgent::Refused(refusal) => format!("refused: {refusal:?}"),
        ToAgent::Assign(order) => format!("assign #{}, attempt {} of {}", order.id, order.attempt, order.task),
        ToAgent::Recall(id) => format!("recall #{id}"),
        ToAgent::Stop(id) => format!("stop #{id}"),
        ToAgent::Granted(grant) => format!("#{} may publish", grant.id),
        ToAgent::Denied(id) => format!("#{id} may never publish"),
        ToAgent::Acknowledged(id) => format!("acknowledge #{id}"),
    })
}
