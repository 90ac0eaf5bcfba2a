//! The frames of keepers, of links and of Docker.

use std::{
    io::{BufReader, Write},
    os::unix::net::UnixStream,
    sync::Arc,
};

use muster_docker::Frames;
use muster_fuzz::{Case, cases};
use muster_keeper::messages::{self, FromKeeper, ToKeeper};
use muster_model::{
    AssignmentId,
    exit::{End, Status},
    job_file::JobDraft,
};
use muster_protocol::{
    link::{Hello, Inventory, ToServer},
    wire,
};

/// A list that announces billions of items gets 1 MiB at each level, until it proves empty.
const MEMORY: (u64, u64) = (8 << 20, 200);

fn order(case: &mut Case) -> ToKeeper {
    let id = AssignmentId(case.u64(..) >> case.u8(..64));
    match case.u8(..4) {
        0 => ToKeeper::Stop(id),
        1 => ToKeeper::Remark(id, case.text(&["a", "é", "\n", "\0"], 40)),
        2 => ToKeeper::Forget(vec![id; case.usize(..20)]),
        _ => {
            let job = JobDraft::parse("job", b"{command: [a, b], env: {A: b}, outputs: c, timeout: 1h}").unwrap();
            ToKeeper::Job(Arc::clone(&job.finish().unwrap().spec.run))
        }
    }
}

#[test]
fn a_keepers_frames_survive_any_split_and_a_damaged_neighbour() {
    cases(1000, |case| {
        let sent: Vec<_> = (0..3).map(|_| order(case)).collect();
        let (mut first, mut bytes) = (Vec::new(), Vec::new());
        match case.bool() {
            true => messages::encode(&order(case), &mut first),
            false => messages::encode(
                &FromKeeper::Exited(AssignmentId(1), End::Finished(Status::Code(3)).into()),
                &mut first,
            ),
        }
        let damaged = case.mutated(&first[4..], &[]);
        bytes.extend((damaged.len() as u32).to_be_bytes().into_iter().chain(damaged));
        sent.iter().for_each(|order| messages::encode(order, &mut bytes));

        case.parse(&bytes, MEMORY, || messages::decode::<FromKeeper>(&mut bytes.clone()));
        let (step, mut buffer) = (case.usize(1..200), Vec::new());
        let received: Vec<ToKeeper> = case.parse(&bytes, MEMORY, || {
            let take = |piece| {
                buffer.extend_from_slice(piece);
                messages::decode(&mut buffer)
            };
            bytes.chunks(step).flat_map(take).collect()
        });
        assert!(received.ends_with(&sent) && received.len() <= 4 && buffer.is_empty());
    });
}

/// Anybody who reaches the port can send a hello.
#[test]
fn a_links_frame_is_refused_or_reads_back() {
    let (offer, place) = Default::default();
    let (name, held, inventory) = ("node".into(), Vec::new(), Inventory::Complete);
    let hello = Hello { name, offer, place, session: 1, held, inventory, has_setup: false };
    let finished = ToServer::Finished(AssignmentId(1), End::Finished(Status::Code(3)).into());
    let body = |message: &ToServer| {
        let mut frame = Vec::new();
        wire::encode(message, &mut frame);
        frame.split_off(4)
    };
    let bodies = [ToServer::Hello(Box::new(hello)), finished].map(|message| body(&message));
    cases(2000, |case| {
        let bytes = case.pick(&bodies);
        let bytes = case.mutated(&bytes, &[]);
        if let Ok(message) = case.parse(&bytes, MEMORY, || wire::decode::<ToServer>(&bytes)) {
            assert_eq!(body(&wire::decode(&body(&message)).unwrap()), body(&message));
        }
    });
}

#[test]
fn a_field_of_lists_within_lists_overflows_no_stack() {
    let nested = |message: &[u8]| [message, b"\x81\xa1x", &[0x91; 2000], b"\0"].concat();
    assert!(wire::decode::<ToServer>(&nested(b"\x81\xa5hello")).unwrap_err().to_string().contains("depth"));
    let start = nested(b"\x81\xa5start");
    assert_eq!(messages::decode::<ToKeeper>(&mut [&(start.len() as u32).to_be_bytes(), &start[..]].concat()), []);
}

/// Standard output and standard error, of a stream that is read a few bytes at a time.
fn demultiplexed(case: &mut Case, bytes: &[u8]) -> [Vec<u8>; 2] {
    let (mut daemon, client) = UnixStream::pair().unwrap();
    daemon.write_all(bytes).unwrap();
    drop(daemon);
    let mut frames = Frames::new(BufReader::with_capacity(case.usize(1..100), client));
    case.parse(bytes, (1024, 4), || {
        let mut streams = [Vec::new(), Vec::new()];
        while frames.read(|is_error, bytes| streams[usize::from(is_error)].extend_from_slice(bytes)).unwrap() {}
        streams
    })
}

#[test]
fn dockers_frames_give_the_same_bytes_however_they_arrive() {
    cases(500, |case| {
        let (mut bytes, mut streams) = (Vec::new(), [Vec::new(), Vec::new()]);
        for _ in 0..case.u8(..8) {
            let (stream, payload) = (case.u8(1..=2), case.text(&["\0", "\x01", "\x02", "é"], 30));
            bytes.extend(
                [stream, 0, 0, 0].into_iter().chain((payload.len() as u32).to_be_bytes()).chain(payload.bytes()),
            );
            streams[usize::from(stream) - 1].extend(payload.bytes());
        }
        assert_eq!(demultiplexed(case, &bytes), streams);

        let mut damaged = case.mutated(&bytes, &[]);
        damaged.truncate(4096);
        let streams = demultiplexed(case, &damaged);
        assert!(streams.concat().len() <= damaged.len() && demultiplexed(case, &damaged) == streams);
    });
}
