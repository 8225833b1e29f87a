//! A large reply reaches a reader that is slow, and one that is never read keeps little memory.

use std::time::Duration;

use h2::RecvStream;
use http::HeaderMap;
use rpc_core::Admission;
use rpc_grpc::Code;
use test_support::{simulate_time, within};
use tokio::time::{Instant, sleep, sleep_until};

use crate::support::desk::Clerk;
use crate::support::raw::{Answer, Raw, field, framed};

const IDLE: Duration = Duration::from_secs(5);

/// Has `message` echoed, and reads nothing of the reply.
async fn echo(raw: &Raw, message: &[u8]) -> RecvStream {
    let (response, mut request) = raw.open("Echo", &[]);
    request.send_data(framed(message).into(), true).unwrap();
    let response = within("the headers", response).await.unwrap();
    assert!(!response.headers().contains_key("grpc-status"), "{:?}", response.headers());
    response.into_body()
}

/// The length of the reply, unless it was dropped.
async fn read(mut reply: RecvStream, per_byte: Duration) -> Option<usize> {
    let (start, mut len) = (Instant::now(), 0);
    while let Some(data) = within("the body", reply.data()).await {
        let data = data.unwrap();
        len += data.len();
        sleep_until(start + per_byte * len as u32).await;
        reply.flow_control().release_capacity(data.len()).unwrap();
    }
    let answer = Answer::rest(HeaderMap::new(), reply).await;
    if answer.code().is_none() {
        return Some(len);
    }
    answer.fails(Code::DeadlineExceeded, "the caller read none of it for 5s");
    assert!(answer.trailer("rpc-outcome").starts_with("ran"), "{answer:?}");
    None
}

#[tokio::test]
async fn a_reply_that_takes_many_idle_timeouts_to_read_arrives_whole() {
    simulate_time();
    let provider = Clerk::default().provider().idle_timeout(IDLE).start().await.unwrap();
    let raw = Raw::connect(provider.local_addr()).await;
    for mebibytes in [1, 9] {
        let message = field(1, vec![b'a'; mebibytes << 20]);
        let per_byte = 8 * IDLE / message.len() as u32;
        assert_eq!(read(echo(&raw, &message).await, per_byte).await, Some(5 + message.len()));
    }
}

#[tokio::test]
async fn unread_replies_on_living_connections_are_freed_but_for_32_mib() {
    simulate_time();
    let admission = Admission::calls(100).bytes(256 << 20);
    let provider = Clerk::default().provider().idle_timeout(IDLE).admission(admission).start().await.unwrap();
    let message = field(1, vec![b'a'; 6 << 20]);
    let mut unread = Vec::new();
    for _ in 0..8 {
        let raw = Raw::connect(provider.local_addr()).await;
        let (hanging, mut request) = raw.open("Hang", &[]);
        request.send_data(framed(b"").into(), true).unwrap();
        unread.push((echo(&raw, &message).await, hanging));
    }
    sleep(3 * IDLE).await;

    let mut kept = 0;
    for (reply, _hanging) in unread {
        kept += read(reply, Duration::ZERO).await.unwrap_or(0);
    }
    assert!((6 << 20..=32 << 20).contains(&kept), "{kept} bytes were kept");
}
