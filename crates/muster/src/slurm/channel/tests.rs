use std::sync::mpsc;

use super::*;

const REFUSAL: &str = "the other end is not of this job";

fn door(secret: &str, name: &str) -> Door {
    Door { secret: secret.into(), name: name.into() }
}

/// The caller's socket, and the host's side of the handshake.
fn call() -> (Arc<TcpStream>, thread::JoinHandle<io::Result<Channel>>) {
    let listener = listen("127.0.0.1", 0).unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let host = Arc::new(listener.accept().unwrap().0);
    (Arc::new(stream), thread::spawn(move || door("ours", "1").shake_hands(&host, Some(&Strangers::default()))))
}

fn meet(caller: Door) -> [io::Result<Channel>; 2] {
    let (stream, host) = call();
    [caller.shake_hands(&stream, None), host.join().unwrap()]
}

fn pair() -> [Channel; 2] {
    meet(door("ours", "1")).map(Result::unwrap)
}

fn sealed(channel: &mut Channel) -> Vec<u8> {
    channel.sending.seal(rmp_serde::to_vec("hello").unwrap()).unwrap()
}

fn deliver(sealed: &[u8], from: &Channel, to: &mut Channel) -> Result<String, String> {
    (&*from.sending.stream).write_all(&[&(sealed.len() as u32).to_be_bytes()[..], sealed].concat()).unwrap();
    to.receiving.receive().map_err(|error| error.to_string())
}

fn read<const N: usize>(stream: &TcpStream) -> [u8; N] {
    read_by(stream, Instant::now() + PATIENCE).unwrap()
}

/// Its port, and what keeps it open. It greets each member.
fn host(new_thread: impl FnMut() -> thread::Builder + Send + 'static) -> (u16, mpsc::Sender<()>) {
    let (listener, (keep, kept)) = (listen("127.0.0.1", 0).unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    let is_open = move || kept.try_recv() == Err(mpsc::TryRecvError::Empty);
    let greet = |mut channel: Channel| channel.sending.send(&"welcome").unwrap();
    thread::spawn(move || door("ours", "1").admit_with(new_thread, listener, is_open, greet));
    (port, keep)
}

fn greeting(port: u16) -> io::Result<String> {
    door("ours", "1").shake_hands(&Arc::new(connect("127.0.0.1", port)?), None)?.receiving.receive()
}

#[test]
fn only_the_same_secret_at_the_same_door_is_let_in() {
    let [mut caller, mut host] = pair();
    caller.sending.send(&"hello").unwrap();
    assert_eq!(host.receiving.receive::<String>().unwrap(), "hello");

    for stranger in [door("another gang's", "1"), door("ours", "2")] {
        assert!(meet(stranger).iter().all(Result::is_err));
    }
}

#[test]
fn a_message_counts_once_and_only_on_its_own_connection() {
    let [mut caller, mut host] = pair();
    let message = sealed(&mut caller);
    assert_eq!(deliver(&message, &caller, &mut host).unwrap(), "hello");
    assert_eq!(deliver(&message, &caller, &mut host).unwrap_err(), REFUSAL);

    let [caller, mut host] = pair();
    assert_eq!(deliver(&message, &caller, &mut host).unwrap_err(), REFUSAL);
}

#[test]
fn a_message_that_is_sent_back_is_refused() {
    let [mut caller, host] = pair();
    assert_eq!(deliver(&sealed(&mut caller), &host, &mut caller).unwrap_err(), REFUSAL);
}

#[test]
fn a_message_with_any_byte_changed_is_refused() {
    for at in 0..sealed(&mut pair()[0]).len() {
        let [mut caller, mut host] = pair();
        let mut message = sealed(&mut caller);
        message[at] ^= 1;
        assert_eq!(deliver(&message, &caller, &mut host).unwrap_err(), REFUSAL, "byte {at}");
    }
}

#[test]
fn a_handshake_that_is_echoed_or_repeated_is_refused() {
    let listener = listen("127.0.0.1", 0).unwrap();
    let dial = || {
        let stream = Arc::new(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        (listener.accept().unwrap().0, thread::spawn(move || door("ours", "1").shake_hands(&stream, None)))
    };
    let (mut echo, caller) = dial();
    let random = read::<32>(&echo);
    echo.write_all(&random).unwrap();
    let proof = read::<TAG_BYTES>(&echo);
    echo.write_all(&proof).unwrap();
    assert_eq!(caller.join().unwrap().err().unwrap().to_string(), REFUSAL);

    let ((mut relay, _caller), (first, host)) = (dial(), call());
    relay.write_all(&read::<32>(&first)).unwrap();
    let recorded = read::<{ 32 + TAG_BYTES }>(&relay);
    (&*first).write_all(&recorded).unwrap();
    assert!(host.join().unwrap().is_ok());
    let (second, host) = call();
    (&*second).write_all(&recorded).unwrap();
    assert_eq!(host.join().unwrap().err().unwrap().to_string(), REFUSAL);
}

#[test]
fn the_oldest_idle_stranger_makes_room_for_a_member() {
    let (port, _keep) = host(thread::Builder::new);
    let stranger = |_| connect("127.0.0.1", port).inspect(|stream| _ = read::<32>(stream)).unwrap();
    let idle = Vec::from_iter((0..MOST_STRANGERS).map(stranger));

    assert_eq!(greeting(port).unwrap(), "welcome");
    assert_eq!((&idle[0]).read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_thread_that_cannot_start_costs_one_call() {
    let mut stacks = [usize::MAX / 4].into_iter();
    let (port, _keep) = host(move || thread::Builder::new().stack_size(stacks.next().unwrap_or(1 << 20)));

    assert!(greeting(port).is_err());
    assert_eq!(greeting(port).unwrap(), "welcome");
}
