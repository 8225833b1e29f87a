//! Several calls, or several replies, in one message.
//!
//! The broker's cost is per message, so whatever is waiting for one queue at the same moment travels together.
//! Nothing waits on a timer to fill a message.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use lapin::types::ShortString;
use rpc_core::{Error, ErrorKind, Result};
use tokio::time::Instant;

use crate::message::LARGE;

pub(super) const CONTENT_TYPE: &str = "application/x-rpc-pack";
pub(super) const MOST_ENTRIES: u8 = 64;
const VERSION: u8 = 1;
const ENTRY_HEAD: usize = 17;
/// A pack of requests expires with its earliest deadline, so a call can lose this much of its time in the queue.
const DEADLINE_SPREAD: Duration = Duration::from_millis(10);

/// One request or reply.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    /// Names the attempt, within one callback queue.
    pub id: u64,
    /// Zero in a request.
    pub report: Report,
    pub envelope: Bytes,
}

/// What a provider tells a client, so that it can decide how many requests to pack.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Report {
    /// How long the handler took.
    pub micros: u32,
    /// How many calls the provider has slots for in each message, or zero if the handler did not run.
    pub room: u8,
}

/// An entry that waits to be sent.
pub(super) struct Outgoing {
    pub queue: Arc<ShortString>,
    pub priority: u8,
    /// The name of the program that makes a request.
    pub program: Option<Arc<str>>,
    pub deadline: Option<Instant>,
    /// The most entries that its message may hold.
    pub most_entries: u8,
    pub entry: Entry,
}

/// The entries of one message.
pub(super) struct Pack {
    pub queue: Arc<ShortString>,
    pub priority: u8,
    pub program: Option<Arc<str>>,
    /// The earliest and the latest deadline.
    deadlines: Option<(Instant, Instant)>,
    most_entries: u8,
    size: usize,
    pub entries: Vec<Entry>,
}

impl Pack {
    /// Sorts entries into as few messages as their limits allow. Only an entry that is large by itself makes a
    /// [`LARGE`] message.
    pub fn gather(waiting: impl IntoIterator<Item = Outgoing>) -> Vec<Self> {
        let mut packs = Vec::<Self>::new();
        let mut open = HashMap::<(Arc<ShortString>, u8), usize>::new();
        for outgoing in waiting {
            // Most entries go where the one before went, which saves hashing the queue's name.
            if let Some(last) = packs.last_mut().filter(|last| last.takes(&outgoing)) {
                last.add(outgoing);
                continue;
            }
            if outgoing.most_entries > 1 {
                let index = open.entry((outgoing.queue.clone(), outgoing.priority)).or_insert(packs.len());
                if let Some(pack) = packs.get_mut(*index).filter(|pack| pack.takes(&outgoing)) {
                    pack.add(outgoing);
                    continue;
                }
                *index = packs.len();
            }
            packs.push(Self::of(outgoing));
        }
        packs
    }

    pub fn of(outgoing: Outgoing) -> Self {
        let Outgoing { queue, priority, program, deadline, most_entries, entry } = outgoing;
        let (deadlines, size) = (deadline.map(|at| (at, at)), 1 + ENTRY_HEAD + entry.envelope.len());
        Self { queue, priority, program, deadlines, most_entries, size, entries: vec![entry] }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadlines.map(|(earliest, _)| earliest)
    }

    pub fn is_large(&self) -> bool {
        self.size > LARGE
    }

    pub fn encode(&self) -> Bytes {
        let mut body = Vec::with_capacity(self.size);
        body.put_u8(VERSION);
        for Entry { id, report, envelope } in &self.entries {
            body.put_u64(*id);
            body.put_u32(report.micros);
            body.put_u8(report.room);
            body.put_u32(envelope.len() as u32);
            body.put_slice(envelope);
        }
        body.into()
    }

    fn takes(&self, outgoing: &Outgoing) -> bool {
        let spread = self.widened(outgoing).map(|(earliest, latest)| latest - earliest);
        self.entries.len() < self.most_entries.min(outgoing.most_entries).into()
            && self.size + ENTRY_HEAD + outgoing.entry.envelope.len() <= LARGE
            && (&self.queue, self.priority, &self.program)
                == (&outgoing.queue, outgoing.priority, &outgoing.program)
            && self.deadlines.is_some() == outgoing.deadline.is_some()
            && spread.is_none_or(|spread| spread <= DEADLINE_SPREAD)
    }

    fn add(&mut self, outgoing: Outgoing) {
        self.deadlines = self.widened(&outgoing);
        self.most_entries = self.most_entries.min(outgoing.most_entries);
        self.size += ENTRY_HEAD + outgoing.entry.envelope.len();
        self.entries.push(outgoing.entry);
    }

    fn widened(&self, outgoing: &Outgoing) -> Option<(Instant, Instant)> {
        self.deadlines
            .zip(outgoing.deadline)
            .map(|((earliest, latest), at)| (earliest.min(at), latest.max(at)))
    }
}

pub(super) fn decode(mut body: Bytes) -> Result<Vec<Entry>> {
    let refuse = |cause: &str| Error::new(ErrorKind::BadRequest, format!("bad pack of calls: {cause}"));
    match body.try_get_u8() {
        Ok(VERSION) => {}
        Ok(other) => return Err(refuse(&format!("it has version {other}, and this build reads {VERSION}"))),
        Err(_) => return Err(refuse("it is empty")),
    }
    let mut entries = Vec::new();
    while entries.is_empty() || body.has_remaining() {
        if entries.len() == usize::from(MOST_ENTRIES) {
            return Err(refuse(&format!("it has more than {MOST_ENTRIES} entries")));
        }
        entries.push(next_entry(&mut body).ok_or_else(|| refuse("it is cut short"))?);
    }
    Ok(entries)
}

fn next_entry(body: &mut Bytes) -> Option<Entry> {
    if body.len() < ENTRY_HEAD {
        return None;
    }
    let (id, report) = (body.get_u64(), Report { micros: body.get_u32(), room: body.get_u8() });
    let len = body.get_u32() as usize;
    (len <= body.len()).then(|| Entry { id, report, envelope: body.split_to(len) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &[u8] =
        b"\x01\0\0\0\0\0\0\0\x07\0\0\x01\0\x20\0\0\0\x02hi\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0\0\0";

    fn outgoing(id: u64, most_entries: u8) -> Outgoing {
        let entry = Entry { id, report: Report::default(), envelope: Bytes::new() };
        Outgoing {
            queue: Arc::new("q".into()),
            priority: 0,
            program: None,
            deadline: None,
            most_entries,
            entry,
        }
    }

    fn ids(waiting: impl IntoIterator<Item = Outgoing>) -> Vec<Vec<u64>> {
        Pack::gather(waiting).iter().map(|pack| pack.entries.iter().map(|entry| entry.id).collect()).collect()
    }

    #[test]
    fn version_1_is_read_and_written() {
        let first = Entry { id: 7, report: Report { micros: 256, room: 32 }, envelope: "hi".into() };
        let entries = decode(VERSION_1.into()).unwrap();
        assert_eq!(entries, [first, outgoing(8, 2).entry]);
        let packs = Pack::gather(entries.into_iter().map(|entry| Outgoing { entry, ..outgoing(0, 2) }));
        assert_eq!(packs[0].encode(), VERSION_1);
    }

    #[test]
    fn a_damaged_pack_is_refused() {
        for len in (0..VERSION_1.len()).filter(|&len| len != 20) {
            assert!(decode(VERSION_1[..len].into()).is_err(), "{len}");
        }
        assert!(decode(b"\x02"[..].into()).unwrap_err().message().contains("version 2"));
        let endless = [&[VERSION][..], &[0; ENTRY_HEAD * 65]].concat();
        assert!(decode(endless.into()).unwrap_err().message().contains("more than 64"));
    }

    #[test]
    fn entries_share_a_message_only_within_the_limits_of_each() {
        let by_limit =
            [outgoing(0, 9), outgoing(1, 1), outgoing(2, 2), outgoing(3, 9), outgoing(4, 9), outgoing(5, 2)];
        assert_eq!(ids(by_limit), [vec![0, 2], vec![1], vec![3, 4], vec![5]]);

        let (elsewhere, urgent) = (
            Outgoing { queue: Arc::new("r".into()), ..outgoing(1, 9) },
            Outgoing { priority: 1, ..outgoing(2, 9) },
        );
        assert_eq!(ids([outgoing(0, 9), elsewhere, urgent, outgoing(3, 9)]), [vec![0, 3], vec![1], vec![2]]);

        let named = Outgoing { program: Some("shop".into()), ..outgoing(1, 9) };
        assert_eq!(ids([outgoing(0, 9), named]), [[0], [1]]);

        let now = Instant::now();
        let due = |ms| Outgoing { deadline: Some(now + Duration::from_millis(ms)), ..outgoing(ms, 9) };
        assert_eq!(ids([105, 100, 110, 111].map(due)), [vec![105, 100, 110], vec![111]]);
        assert_eq!(Pack::gather([105, 100].map(due))[0].deadline(), due(100).deadline);

        let mut halves = [outgoing(0, 9), outgoing(1, 9)];
        for half in &mut halves {
            half.entry.envelope = vec![0; LARGE / 2].into();
        }
        assert_eq!(ids(halves), [[0], [1]]);
    }
}
