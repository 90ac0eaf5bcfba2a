//! The client's end of a session. Its own streams may block, so each way has a thread.

use std::{cell::Cell, io, thread};

use futures_util::future::OptionFuture;
use muster_model::Stream;
use muster_protocol::{
    exec::{
        CHUNK_BYTES, FromCommand, LAST_BYTES, MAX_FRAME_BYTES, Open, PING_INTERVAL, SILENCE, ToCommand, WINDOW_BYTES,
    },
    wire,
};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    signal::unix::Signal,
    sync::{Notify, mpsc},
    time::{interval, timeout},
};

use super::console;
use crate::{
    failure::{Exit, Failure, Result},
    terminal,
};

/// Both are bounded by the window.
type Printer = mpsc::UnboundedSender<(Stream, Vec<u8>)>;
type Printed = mpsc::UnboundedReceiver<Result<usize>>;

/// The bytes that are on their way.
#[derive(Default)]
struct Untaken {
    input: Cell<usize>,
    input_shrank: Notify,
    output: Cell<usize>,
}

/// Gives the command's exit code, once all of its output is written. `resizes` come with a terminal.
pub async fn run(connection: impl AsyncRead + AsyncWrite, open: Open, resizes: Option<Signal>) -> Result<u8> {
    let no_thread = |error| Failure::usage(format!("cannot start a thread: {error}"));
    let (input, (printer, mut printed)) = (read_input().map_err(no_thread)?, start_printer().map_err(no_thread)?);
    let ((reader, writer), untaken) = (tokio::io::split(connection), Untaken::default());
    let ended = tokio::select! {
        ended = hear(BufReader::new(reader), printer, &untaken) => ended,
        failure = speak(writer, open, input, &mut printed, resizes, &untaken) => return Err(failure),
    };
    while printed.recv().await.transpose()?.is_some() {}
    ended
}

async fn hear(mut reader: impl AsyncRead + Unpin, printer: Printer, untaken: &Untaken) -> Result<u8> {
    let lost = |cause: &str| Failure::no_server(format!("lost the session: {cause}; the task is not affected"));
    loop {
        let frame = match timeout(SILENCE, read_frame(&mut reader)).await {
            Ok(Ok(frame)) => frame,
            Ok(Err(_)) => return Err(lost("the server or the task's node has hung up")),
            Err(_) => return Err(lost(&format!("no word from the task's node in {SILENCE:?}"))),
        };
        let (stream, bytes) = match wire::decode(&frame) {
            Ok(FromCommand::Stdout(bytes)) => (Stream::Stdout, bytes),
            Ok(FromCommand::Stderr(bytes)) => (Stream::Stderr, bytes),
            Ok(FromCommand::Taken(count)) => {
                untaken.input.update(|bytes| bytes.saturating_sub(count));
                untaken.input_shrank.notify_one();
                continue;
            }
            Ok(FromCommand::Exited(code)) => return Ok(code),
            Ok(FromCommand::Cut(cause)) => return Err(Failure::Said(Exit::Cut, cause)),
            // One that cannot be read is from a newer release.
            Ok(FromCommand::Ping) | Err(_) => continue,
        };
        if untaken.output.replace(untaken.output.get() + bytes.len()) > WINDOW_BYTES + LAST_BYTES {
            return Err(lost("the task's node sends more than was asked for"));
        }
        // A printer that has failed says so itself.
        let _ = printer.send((stream, bytes));
    }
}

async fn read_frame(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = Some(reader.read_u32().await? as usize).filter(|length| *length <= MAX_FRAME_BYTES);
    let mut frame = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
    reader.read_exact(&mut frame).await.map(|_| frame)
}

/// Ends only for a failure of our own streams. A broken connection is left to [`hear`], which may yet get the exit code.
async fn speak(
    mut writer: impl AsyncWrite + Unpin,
    open: Open,
    mut input: mpsc::Receiver<io::Result<Vec<u8>>>,
    printed: &mut Printed,
    mut resizes: Option<Signal>,
    untaken: &Untaken,
) -> Failure {
    let (mut next, mut frame, mut pings) = (Some(ToCommand::Open(open)), Vec::new(), interval(PING_INTERVAL));
    let mut has_input = true;
    loop {
        if let Some(message) = next {
            frame.clear();
            wire::encode(&message, &mut frame);
            let _ = writer.write_all(&frame).await.and(writer.flush().await);
        }
        next = tokio::select! {
            read = input.recv(), if has_input && untaken.input.get() < WINDOW_BYTES => match read {
                Some(Ok(bytes)) => {
                    untaken.input.update(|count| count + bytes.len());
                    Some(ToCommand::Input(bytes))
                }
                Some(Err(error)) => return Failure::usage(format!("cannot read the input: {error}")),
                None if resizes.is_some() => return Failure::ClosedPipe,
                None => {
                    has_input = false;
                    Some(ToCommand::EndOfInput)
                }
            },
            () = untaken.input_shrank.notified() => None,
            Some(written) = printed.recv() => match written {
                Ok(count) => {
                    untaken.output.update(|bytes| bytes - count);
                    Some(ToCommand::Taken(count))
                }
                Err(failure) => return failure,
            },
            Some(_) = OptionFuture::from(resizes.as_mut().map(Signal::recv)) => Some(ToCommand::Resize(console::window())),
            _ = pings.tick() => Some(ToCommand::Ping),
        };
    }
}

fn read_input() -> io::Result<mpsc::Receiver<io::Result<Vec<u8>>>> {
    let (sender, input) = mpsc::channel(1);
    if console::is_anothers() {
        return Ok(input);
    }
    thread::Builder::new().spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            match rustix::io::read(io::stdin(), &mut buffer) {
                // `nohup` leaves an input that cannot be read.
                Ok(0) | Err(Errno::BADF) => return,
                Ok(count) if sender.blocking_send(Ok(buffer[..count].to_vec())).is_err() => return,
                Ok(_) | Err(Errno::INTR) => {}
                // A neighbour on the same pipe or terminal may have made it non-blocking.
                Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], None)),
                Err(errno) => return drop(sender.blocking_send(Err(errno.into()))),
            }
        }
    })?;
    Ok(input)
}

fn start_printer() -> io::Result<(Printer, Printed)> {
    let ((printer, mut queue), (report, printed)) =
        (mpsc::unbounded_channel::<(_, Vec<u8>)>(), mpsc::unbounded_channel());
    thread::Builder::new().spawn(move || {
        while let Some((stream, bytes)) = queue.blocking_recv()
            && report.send(terminal::write(stream, &bytes).map(|()| bytes.len())).is_ok()
        {}
    })?;
    Ok((printer, printed))
}
