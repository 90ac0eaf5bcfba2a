//! The user's own program: one JSON object in, and one out.

use std::{io, process::Command, sync::Arc, time::Instant};

use muster_model::{
    Cpus, RefusalKind,
    scaling::{CallError, Machine, MachineState, Shape, Sighting},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    Boot,
    backend::{Backend, invalid, unknown},
    program, quote,
};

pub struct Plugin {
    pub program: String,
    pub pool: String,
}

#[derive(Deserialize)]
struct Listed {
    id: String,
    state: String,
    detail: Option<String>,
}

impl Plugin {
    fn call(&self, verb: &str, input: &Value, deadline: Instant) -> Result<Map<String, Value>, CallError> {
        let program = &self.program;
        let mut command = Command::new(program);
        command.arg(verb);
        let input = program::input(format!("{input}\n").as_bytes()).map_err(unknown)?;
        let ran = program::run(command, input, deadline).map_err(|error| {
            let cause = format!("cannot run the provider's program {program:?} on the server: {error}");
            match error.kind() {
                io::ErrorKind::NotFound => invalid(format!("{cause}; check its path and its `#!` line")),
                io::ErrorKind::PermissionDenied => invalid(format!("{cause}; make it executable")),
                _ if error.raw_os_error() == Some(rustix::io::Errno::NOEXEC.raw_os_error()) => {
                    invalid(format!("{cause}; give it a `#!` line"))
                }
                _ => unknown(cause),
            }
        })?;

        let mut values = serde_json::Deserializer::from_slice(&ran.stdout).into_iter::<Map<String, Value>>();
        // After a launch's answer may come the output of the agent that it has started.
        let answer = values.next().and_then(Result::ok).filter(|_| verb == "launch" || values.next().is_none());
        let refusal = answer.as_ref().and_then(|answer| {
            let kind: RefusalKind = answer.get("error")?.as_str()?.parse().ok()?;
            let message = answer.get("message").and_then(Value::as_str).unwrap_or("the program gave no `message`");
            Some(CallError::Refused(kind, quote::line(message)))
        });
        let printed = || quote::line(&String::from_utf8_lossy(&ran.stdout));
        match (ran.code(), answer, refusal) {
            (Some(0), Some(answer), _) if answer.get("error").is_none_or(Value::is_null) => Ok(answer),
            (Some(0), Some(_), _) => Err(unknown(format!("`{program} {verb}` exited with 0 after {}", printed()))),
            (Some(0), None, _) => {
                Err(unknown(format!("`{program} {verb}` must print one JSON object, but printed {:?}", printed())))
            }
            (Some(_), _, Some(refusal)) => Err(refusal),
            (Some(_), Some(_), None) => {
                Err(unknown(format!("`{program} {verb}` printed {}, and {}", printed(), ran.failure())))
            }
            _ => Err(unknown(format!("`{program} {verb}` {}", ran.failure()))),
        }
    }
}

impl Backend for Plugin {
    fn check(&self, _: &[Arc<Shape>], deadline: Instant) -> Result<Vec<String>, String> {
        match self.list(&[], deadline) {
            Ok(_) => Ok(Vec::new()),
            Err(CallError::Refused(RefusalKind::Invalid, cause)) => Err(cause),
            Err(CallError::Refused(RefusalKind::Auth, cause)) => Err(format!("the provider refuses access: {cause}")),
            Err(error) => Ok(vec![format!("the provider cannot list its machines now: {error}")]),
        }
    }

    fn launch(&self, machine: &Machine, boot: &Boot, deadline: Instant) -> Result<(), CallError> {
        let Shape { name, cpus, memory, spot, options, .. } = &*machine.shape;
        let cpus = cpus.map(|cpus| match cpus.0 % Cpus::whole(1).0 {
            0 => json!(cpus.0 / Cpus::whole(1).0),
            _ => json!(cpus.as_f64()),
        });
        let input = json!({
            "id": machine.name,
            "pool": self.pool,
            "env": boot.env,
            "user_data": boot.user_data,
            "shape": {
                "name": name, "cpus": cpus, "memory": memory.map(|it| it.0), "gpus": machine.shape.gpus,
                "spot": spot, "options": options,
            },
        });
        self.call("launch", &input, deadline).map(drop)
    }

    fn list(&self, _: &[Machine], deadline: Instant) -> Result<Vec<Sighting>, CallError> {
        let machines = self.call("list", &json!({"pool": self.pool}), deadline)?.remove("machines");
        let machines: Vec<Listed> = serde_json::from_value(machines.unwrap_or_default()).map_err(|error| {
            let (program, cause) = (&self.program, quote::line(&error.to_string()));
            unknown(format!("`{program} list` must print {{\"machines\": [{{\"id\", \"state\"}}]}}: {cause}"))
        })?;
        let sighting = |Listed { id, state, detail }| {
            let (state, detail) = match state.as_str() {
                "starting" => (MachineState::Starting, detail),
                "running" => (MachineState::Running, detail),
                "stopped" => (MachineState::Stopped, detail),
                "gone" => (MachineState::Gone, detail),
                _ => (MachineState::Unknown, Some(format!("{state:?} is not starting, running, stopped or gone"))),
            };
            Sighting { name: id, state, detail: detail.as_deref().map(quote::line).filter(|it| !it.is_empty()) }
        };
        Ok(machines.into_iter().map(sighting).collect())
    }

    fn terminate(&self, machine: &Machine, deadline: Instant) -> Result<(), CallError> {
        self.call("terminate", &json!({"id": machine.name, "pool": self.pool}), deadline).map(drop)
    }
}
