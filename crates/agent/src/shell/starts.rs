//! A launch goes to a keeper at once, or when its upload, image, inputs and checkpoint are on the node.

use futures_util::future::OptionFuture;
use muster_agent_core::{Input, Launch};
use muster_docker::Image;
use muster_model::{AssignmentId, exit::End};

use super::Shell;
use crate::{events::Event, uploads::Lease};

impl Shell {
    pub(super) fn start(&mut self, launch: Launch) {
        let tenant = match self.tenants.of(&launch.setup) {
            Ok(tenant) => tenant,
            Err(end) => return self.inputs.push_back(Input::Exited(launch.order.id, end.into())),
        };
        self.data.note_user(launch.order.id, tenant.as_ref().map(|tenant| tenant.user.clone()));
        let inputs = launch.run.uses_a_store().then(|| self.data.prepare(&launch));
        let checkpoint = launch.order.resumes.then(|| self.checkpoints.restore(&launch.order, &mut self.data));
        if checkpoint.is_none()
            && launch.run.upload.is_none()
            && launch.run.image.is_none()
            && launch.run.inputs.is_empty()
        {
            return self.keepers.start(launch, tenant, None);
        }
        let (id, run, setup) = (launch.order.id, launch.run.clone(), launch.setup.clone());
        let (uploads, docker, events) = (self.uploads.clone(), self.docker.clone(), self.events.clone());
        let fetch = tokio::spawn(async move {
            let lease = async {
                let Some(upload) = &run.upload else { return Ok(None) };
                let lease = uploads.fetch(upload).await;
                lease.map(Some).map_err(|error| End::NodeFault(format!("cannot store the upload: {error}")))
            };
            let image = async {
                let Some(image) = &run.image else { return Ok(None) };
                let delayed = |cause| events.tell(Input::Delayed(id, cause));
                docker.image_for_task(image, &setup.mirrors, delayed).await.map(Some)
            };
            let inputs = async { OptionFuture::from(inputs).await.transpose() };
            let checkpoint = async { OptionFuture::from(checkpoint).await.transpose() };
            let fetched = tokio::try_join!(lease, image, inputs, checkpoint).map(|(lease, image, ..)| (lease, image));
            events.send(Event::Fetched(id, fetched)).await;
        });
        self.fetching.insert(id, (launch, tenant, fetch.abort_handle()));
    }

    pub(super) fn start_fetched(&mut self, id: AssignmentId, fetched: Result<(Option<Lease>, Option<Image>), End>) {
        let Some((launch, tenant, _)) = self.fetching.remove(&id) else { return };
        match fetched {
            Ok((lease, image)) => {
                self.leases.extend(lease.map(|lease| (id, lease)));
                self.keepers.start(launch, tenant, image);
            }
            Err(end) => {
                if let End::NodeFault(cause) = &end {
                    tracing::warn!("assignment {id} met a fault of this node: {cause}");
                }
                self.inputs.push_back(Input::Exited(id, end.into()));
            }
        }
    }

    pub(super) fn stop(&mut self, id: AssignmentId) {
        let Some((.., fetch)) = self.fetching.remove(&id) else { return self.keepers.stop(id) };
        fetch.abort();
        self.inputs.push_back(Input::NeverStarted(id));
    }
}
