use std::{future, pin::pin};

use futures_util::FutureExt;

use super::*;

fn with_open_files(files: usize) -> Arc<Connections> {
    let quotas = Quotas::within(usize::MAX, files);
    Arc::new(Connections { quotas, idle_timeout: Duration::ZERO, table: Mutex::default(), freed: Notify::new() })
}

/// Seats until the first refusal.
fn fill(connections: &Arc<Connections>, take: impl Fn(&Seat, u32) -> Result<(), Full>) -> Vec<Seat> {
    (0..).map_while(|number| connections.try_to_admit().filter(|seat| take(seat, number).is_ok())).collect()
}

fn hash(number: u32) -> Digest {
    Digest(muster_trust::sha256(&number.to_le_bytes()))
}

#[test]
fn ten_thousand_links_fit_beside_all_that_others_can_hold() {
    let connections = with_open_files(20_000);
    let clients = fill(&connections, |seat, number| seat.take_for(Holder::Token(hash(number))));
    let requests = fill(&connections, |seat, number| seat.take_for(Holder::Node(hash(number))));
    let links = fill(&connections, |seat, _| seat.take_for_link());
    assert!(clients.len() > 2000 && requests.len() > 4000 && links.len() >= 10_000, "{} links", links.len());

    let newcomer = connections.try_to_admit().expect("room to be told why");
    assert!(newcomer.take_for_link().unwrap_err().to_string().contains("limit of 17790 authenticated connections"));
    drop((clients, requests, links, newcomer));
    let table = lock(&connections.table);
    assert!(table.open.is_empty() && table.holders.is_empty() && table.strangers.is_empty());
    assert_eq!([table.of_tokens, table.of_nodes, table.links], [0; 3]);
}

#[test]
fn links_leave_room_for_an_admin() {
    let connections = with_open_files(1000);
    let _links = fill(&connections, |seat, _| seat.take_for_link());
    connections.try_to_admit().unwrap().take_for(Holder::Token(hash(0))).unwrap();
}

#[tokio::test]
async fn handshakes_wait_for_a_place_among_the_strangers() {
    let connections = with_open_files(100);
    let (turn, seat) = (CancellationToken::new(), connections.try_to_admit().unwrap());
    let mut handshake = pin!(seat.in_line(turn.cancelled()));
    assert!(handshake.as_mut().now_or_never().is_none());
    let mut strangers = fill(&connections, |_, _| Ok(()));

    turn.cancel();
    assert!(handshake.as_mut().now_or_never().is_none());
    strangers.pop();
    handshake.await;
}

#[test]
fn a_crowd_that_waits_for_its_handshakes_is_not_dropped() {
    let connections = with_open_files(20_000);
    let crowd = fill(&connections, |seat, _| {
        assert!(seat.in_line(future::pending::<()>()).now_or_never().is_none());
        Ok(())
    });
    assert!(crowd.len() >= 10_000 && !crowd.iter().any(|seat| seat.dropped.is_cancelled()));
}
