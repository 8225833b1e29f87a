use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use super::envelope::{Address, CallHead, Expects, Reply, Status, Target, open_standalone};
use super::frame::{BULK, CHUNK, Header, Kind};
use super::handshake::Options;
use super::outbox::{Flush, Message, Outbox, Ticket};
use super::reader::{Event, Reader};
use crate::fuzzing::{self, events};
use crate::{CallId, Codec, Error, ErrorKind, Metadata, Outcome};
use rpc_codec::Payload;

fn pipe(capacity: usize) -> (Arc<Outbox>, Reader) {
    let (write, read) = tokio::io::duplex(capacity);
    (
        Arc::new(Outbox::new(Box::new(write), Options { abort: true, ..Options::default() })),
        Reader::new(Box::new(read), &[]),
    )
}

fn send(outbox: &Outbox, id: u32, body: Bytes, flush: Flush) -> Ticket {
    let payload = Some(Payload::from_bytes(Codec::Named, body));
    outbox.send(
        Message { kind: Kind::Reply, id, head: |_: &mut Vec<u8>| (), payload, hold: None, expires: None },
        flush,
    )
}

/// Writes what is queued, and gives the messages in the order in which they arrive.
async fn deliver(outbox: &Outbox, mut reader: Reader) -> Vec<(u32, Bytes)> {
    outbox.finish();
    let mut messages = Vec::new();
    let reading = async {
        while let Ok(event) = std::future::poll_fn(|cx| reader.poll_next(cx)).await {
            if let Event::Message(header, body) = event {
                messages.push((header.id, body));
            }
        }
    };
    tokio::join!(outbox.run(), reading);
    messages
}

fn frame(kind: Kind, id: u32, len: usize, body: usize) -> Vec<u8> {
    [&Header { kind, id, len }.to_bytes()[..], &vec![7; body]].concat()
}

#[tokio::test]
async fn each_calls_messages_arrive_whole_and_in_order_at_any_size() {
    for seed in 0..12 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (outbox, reader) = pipe([300, 5000, 1 << 20][seed as usize % 3]);
        let mut noise = vec![0; 4 * CHUNK];
        rng.fill(&mut noise[..]);
        let (noise, mut sent) = (Bytes::from(noise), BTreeMap::<u32, Vec<Bytes>>::new());
        for _ in 0..40 {
            let edge = [2, 200, BULK, CHUNK, 2 * CHUNK, 3 * CHUNK][rng.random_range(0..6)];
            let (id, start) = (rng.random_range(1..5), rng.random_range(0..100));
            let body = noise.slice(start..start + rng.random_range(edge - 2..edge + 3));
            sent.entry(id).or_default().push(body.clone());
            send(
                &outbox,
                id,
                body,
                [Flush::Now, Flush::Batched { calls: 20, now: Instant::now() }, Flush::Later]
                    [rng.random_range(0..3)],
            );
        }
        let mut got = BTreeMap::<u32, Vec<Bytes>>::new();
        for (id, body) in deliver(&outbox, reader).await {
            got.entry(id).or_default().push(body);
        }
        assert!(got == sent, "seed {seed}");
        assert!(!outbox.progress().1, "seed {seed}");
    }
}

#[tokio::test]
async fn a_small_message_overtakes_a_large_one_of_another_call() {
    let (outbox, reader) = pipe(1000);
    for (id, len) in [(1, 20 * CHUNK), (1, 1), (2, 2)] {
        send(&outbox, id, vec![0; len].into(), Flush::Now);
    }
    let order: Vec<_> = deliver(&outbox, reader).await.iter().map(|(id, body)| (*id, body.len())).collect();
    assert_eq!(order, [(2, 2), (1, 20 * CHUNK), (1, 1)]);
}

#[tokio::test]
async fn a_message_of_one_frame_goes_between_the_chunks_of_a_longer_one() {
    let (outbox, reader) = pipe(1000);
    for (id, len) in [(1, 20 * CHUNK), (2, 2 * CHUNK), (2, BULK), (3, BULK)] {
        send(&outbox, id, vec![0; len].into(), Flush::Now);
    }
    let order: Vec<_> = deliver(&outbox, reader).await.iter().map(|(id, body)| (*id, body.len())).collect();
    assert_eq!(order, [(3, BULK), (1, 20 * CHUNK), (2, 2 * CHUNK), (2, BULK)]);
}

#[tokio::test]
async fn a_withdrawn_message_never_arrives_even_if_it_was_half_sent() {
    let (outbox, reader) = pipe(1000);
    for (id, len) in [(1, 20 * CHUNK), (2, 2 * CHUNK), (3, 3 * CHUNK)] {
        send(&outbox, id, vec![0; len].into(), Flush::Now);
    }
    assert_eq!([1, 2, 4].map(|id| outbox.withdraw(id)), [Some(Kind::Reply), Some(Kind::Reply), None]);
    assert_eq!(deliver(&outbox, reader).await, [(3, vec![0; 3 * CHUNK].into())]);
}

#[tokio::test]
async fn a_sender_writes_when_it_is_alone_completes_a_batch_or_finds_one_waiting_long() {
    let ((outbox, _reader), start) = (pipe(1 << 20), Instant::now());
    let writes = |calls, millis| {
        send(&outbox, 1, Bytes::new(), Flush::Batched { calls, now: start + Duration::from_millis(millis) });
        !outbox.progress().1
    };
    assert!(writes(1, 0));
    assert_eq!((1..).find(|_| writes(100, 0)), Some(100));
    assert_eq!([writes(100, 0), writes(100, 5)], [false, true]);
}

#[tokio::test]
async fn a_burst_after_a_pause_goes_in_fewer_writes_than_one_on_a_busy_connection() {
    let ((outbox, _reader), start) = (pipe(1 << 20), Instant::now());
    let frames_in_a_write = |micros| {
        let now = start + Duration::from_micros(micros);
        (1..100).find(|_| {
            send(&outbox, 1, Bytes::new(), Flush::Batched { calls: 4, now });
            !outbox.progress().1
        })
    };
    assert_eq!([1000, 1100, 1200, 3000].map(frames_in_a_write), [32, 5, 5, 32].map(Some));
}

#[tokio::test]
async fn a_closed_outbox_knows_what_it_never_wrote() {
    let (outbox, _reader) = pipe(1000);
    let sizes = [10, 2000, 10, 20 * CHUNK];
    let tickets: Vec<_> =
        (1..).zip(sizes).map(|(id, len)| send(&outbox, id, vec![0; len].into(), Flush::Now)).collect();
    assert!(!tickets.iter().any(|ticket| outbox.never_written(*ticket)), "an open one may yet write them");
    outbox.close();
    assert_eq!(
        Vec::from_iter(tickets.iter().map(|ticket| outbox.never_written(*ticket))),
        [false, false, true, true]
    );
    assert!(outbox.never_written(send(&outbox, 9, Bytes::new(), Flush::Now)));
}

#[tokio::test]
async fn a_written_call_is_not_mistaken_for_its_unwritten_items() {
    let (outbox, _reader) = pipe(2 * BULK);
    let tickets = [BULK, 20 * CHUNK].map(|len| send(&outbox, 1, vec![0; len].into(), Flush::Now));
    outbox.close();
    assert_eq!(tickets.map(|ticket| outbox.never_written(ticket)), [false, true]);
}

#[tokio::test]
async fn small_messages_behind_a_large_one_that_is_never_taken_are_counted_and_bounded() {
    let (outbox, _reader) = pipe(1000);
    send(&outbox, 1, vec![0; 40 * CHUNK].into(), Flush::Now);
    for _ in 0..100_000 {
        send(&outbox, 1, vec![0; 100].into(), Flush::Later);
    }
    assert!(outbox.small_bytes() > 100 * 100_000);
    assert!(outbox.run().await.message().contains("asks for more than it reads"));
}

#[test]
fn broken_framing_names_its_cause() {
    let large = frame(Kind::Call, 1, CHUNK + 10, CHUNK);
    for (bytes, cause) in [
        (vec![0; 9], "unknown frame kind 0"),
        (b"GET / HTTP/1.1\r\n".to_vec(), "unknown frame kind 71"),
        (frame(Kind::More, 1, 1, 1), "a stray chunk"),
        ([large.clone(), frame(Kind::More, 2, 10, 10)].concat(), "a stray chunk"),
        ([large.clone(), frame(Kind::More, 1, 11, 11)].concat(), "a stray chunk"),
        ([large.clone(), frame(Kind::Abort, 2, 0, 0)].concat(), "a stray abort"),
        ([large.clone(), large].concat(), "two chunked messages"),
        (frame(Kind::Call, 1, 10, 9), "closed the connection"),
    ] {
        let (_, error) = events(&bytes, 0);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_discarded_message_leaves_the_next_one_whole() {
    let len = 9 * CHUNK;
    let chunks = (1..9).flat_map(|_| frame(Kind::More, 1, CHUNK, CHUNK));
    let bytes: Vec<u8> = frame(Kind::Call, 1, len, CHUNK)
        .into_iter()
        .chain(chunks)
        .chain(frame(Kind::Call, 2, 1, 1))
        .collect();
    let header = |id, len| Header { kind: Kind::Call, id, len };
    assert_eq!(
        events(&bytes, 5).0,
        [Event::Large(header(1, len)), Event::Message(header(2, 1), vec![7].into())]
    );
}

/// A request as it may wait in a broker's queue. Every later build must read it.
const STORED_CALL: &[u8] = b"\x01\xff\xff\x01\x00S\x03\x001.0\x02\x00hi\x02\x00\
    \x05\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\
    0123456789abcdef\xe8\x03\0\0\0\0\0\0\x00\x00\
    \x01\x01\x01\x00k\x01\x00v\
    \x81\xa1a\x01";

const STORED_FAILURE: &[u8] = b"\x01\x02\x00\x00\x00\x07\x00timeout\x02\x01late";

#[test]
fn version_one_of_a_call_is_frozen() {
    let expects =
        Expects { takes_stream: false, reply_codec: Codec::Named, request_print: Some(5), ..Expects::JSON };
    let target = Target { service: "S".into(), version: "1.0".into(), method: "hi".into(), expects };
    let mut metadata = Metadata::new();
    metadata.insert_propagated("k", "v");
    let (call_id, timeout) = (CallId(*b"0123456789abcdef"), Some(Duration::from_millis(1)));
    let payload = Payload::from_bytes(Codec::Named, Bytes::from_static(b"\x81\xa1a\x01"));
    assert_eq!(
        CallHead { call_id, timeout, repeat: false, metadata: &metadata }.standalone(&target, &payload),
        STORED_CALL
    );

    let (address, head, arguments) = open_standalone(STORED_CALL.into()).and_then(CallHead::read).unwrap();
    assert!(matches!(address, Address::Inline(read) if read == target));
    assert_eq!((head.call_id, head.timeout, head.metadata), (call_id, timeout, metadata));
    assert_eq!((arguments.codec, arguments.bytes), (Codec::Named, payload.into_bytes()));
}

#[test]
fn version_one_of_a_reply_is_frozen() {
    let error = Error::new(ErrorKind::Timeout, "late").with_outcome(Outcome::Ran).with_doubt(true);
    assert_eq!(Reply::<Payload>::from(error).standalone(), STORED_FAILURE);
    let Status::Error(error) = open_standalone(STORED_FAILURE.into()).and_then(Reply::read).unwrap().status
    else {
        panic!("not an error");
    };
    assert_eq!(format!("{error:?}"), "late (timeout, ran, in doubt)");
}

#[test]
fn a_later_version_is_refused_by_its_number() {
    assert!(open_standalone(Bytes::from_static(b"\x02rest")).unwrap_err().message().contains("version 2"));
}

#[test]
fn damaged_messages_never_panic_a_parser() {
    let framed =
        [frame(Kind::Call, 1, 20, 20), frame(Kind::Ping, 0, 0, 0), frame(Kind::Items, 2, 3, 3)].concat();
    type Check = fn(&[u8]);
    let samples: [(Check, &[u8]); 5] = [
        (fuzzing::envelopes, &STORED_CALL[1..]),
        (fuzzing::envelopes, &STORED_FAILURE[1..]),
        (fuzzing::frames, &[&[128], &framed[..]].concat()),
        (fuzzing::values, b"\x01\x03\x01n\x02\x07\x07\x03\x01\x01\x00\x01\x05\x02\x01\x01\x04\x01x"),
        (fuzzing::values, b"\x00\x81\xa5Boxed\x81\xa4Pair\x92\x05\xa1x"),
    ];
    let mut rng = SmallRng::seed_from_u64(1);
    for (check, sample) in samples {
        for _ in 0..2000 {
            let mut bytes = sample.to_vec();
            for _ in 0..rng.random_range(0..3) {
                bytes[rng.random_range(0..sample.len())] = [0, 1, 0xff, rng.random()][rng.random_range(0..4)];
            }
            bytes.truncate(rng.random_range(0..4 * sample.len()));
            check(&bytes);
        }
    }
}
