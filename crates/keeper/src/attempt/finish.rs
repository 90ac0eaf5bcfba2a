//! From a tree that has ended to the attempt's result.

use std::{fs, io};

use muster_model::{
    Size, Stream,
    checkpoints::Leftover,
    data::Parcel,
    exit::{End, Exit, Status, Usage},
};
use muster_user::User;

use super::Running;
use crate::{
    bench::Bench,
    container::Container,
    layout::Layout,
    memory::Memory,
    outputs::{self, Packed},
    workdir,
};

impl Running {
    pub fn finish(&mut self, bench: &mut Bench, status: Status, usage: Usage) -> Exit {
        let layout = &bench.layout;
        self.capture.drain(layout, &mut bench.buffer);
        let Exit { end, usage, finding, .. } =
            self.container.as_mut().map(Container::finish).unwrap_or_else(|| self.exit_of_process(status, usage));
        let is_success = matches!(&end, End::Finished(Status::Code(code)) if self.run.ok_codes.contains(code));

        let remark = |remark: &str| self.capture.remark(layout, remark);
        let checkpoint = bench.checkpoint.collect(self.id, &end, is_success, self.is_member, remark);

        let keeps_outputs = if self.destination.is_some() { is_success } else { end.status().is_some() };
        let packed = if keeps_outputs { self.pack(layout, bench.user()) } else { Ok(Packed::default()) };
        let packing_failure = packed.as_ref().err().map(|error| format!("cannot pack the outputs: {error}"));
        let packed = packed.unwrap_or_default();
        packed.remarks.iter().chain(&self.metrics.finish()).for_each(|remark| self.capture.remark(layout, remark));
        let for_the_server = if self.destination.is_some() { 0 } else { packed.bytes };
        let (output, spool_failure) = self.capture.finish(layout, for_the_server, self.metrics.spooled());
        let failure = spool_failure.map(|error| format!("cannot write the task's output: {error}")).or(packing_failure);
        let parcel = self.destination.take().filter(|_| is_success && failure.is_none());
        let parcel = parcel.map(|to| Box::new(Parcel { to, bytes: packed.bytes }));

        let killed = self.limited && bench.memory.as_mut().is_some_and(Memory::take_kill);
        let end = match (failure, end) {
            (Some(cause), _) => End::NodeFault(cause),
            (None, End::Finished(status)) if killed && !is_success => End::OutOfMemory(status),
            (None, end) => end,
        };
        let checkpoint = checkpoint.map(|left| if killed { Leftover::Doubtful } else { left });
        Exit { end, usage, output, finding, parcel, checkpoint }
    }

    fn exit_of_process(&self, status: Status, usage: Usage) -> Exit {
        let together = self.gauge.as_ref().map_or(Size(0), |gauge| gauge.together.min(self.ceiling));
        let usage = Usage { peak_memory: usage.peak_memory.max(together), ..usage };
        Exit { usage, ..self.verdict.unwrap_or(End::Finished)(status).into() }
    }

    fn pack(&self, layout: &Layout, user: Option<&User>) -> io::Result<Packed> {
        // A task that has put a link in the place of the folder that it was lent does not get the link's target packed.
        let is_lent = workdir::named_by(&self.run).is_none();
        if self.outputs.is_empty() || is_lent && self.folder.is_symlink() {
            return Ok(Packed::default());
        }
        let archive = layout.spooled(self.id, Stream::Outputs);
        outputs::pack(&self.folder, &self.outputs, &archive, user).inspect_err(|_| drop(fs::remove_file(&archive)))
    }
}
