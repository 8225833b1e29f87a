//! What a client knows about one service: its queues, whether anyone serves it, and how quick its methods are.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lapin::Channel;
use lapin::options::QueueDeclareOptions;
use lapin::types::ShortString;
use parking_lot::Mutex;
use rpc_core::{Error, ErrorKind, Result};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::pack::Report;
use crate::errors::{self, NOT_FOUND};
use crate::lane::Lane;
use crate::link::Link;
use crate::supervisor::Pause;

/// How long a count of consumers is trusted. A call in this time after the last provider leaves waits in the queue.
const FRESH: Duration = Duration::from_millis(250);
/// How long providers get to follow us back to a broker that was down.
const REJOIN: Duration = Duration::from_secs(3);
/// How much handler time one message may commit a single provider to.
const WORK_PER_PACK_MICROS: u32 = 4000;

pub(super) struct Route {
    pub requests: ShortString,
    /// For one-way calls.
    pub lane: Lane,
    census: Mutex<Census>,
    /// Lets one caller count while the others wait for its answer.
    turn: Semaphore,
    paces: Mutex<HashMap<String, Pace>>,
}

#[derive(Default)]
struct Census {
    /// When the last count began, and whether it found a consumer.
    last: Option<(Instant, bool)>,
    ever_served: bool,
    channel: Option<Channel>,
}

impl Route {
    pub fn new(link: &Arc<Link>, requests: ShortString) -> Self {
        let (lane, turn) = (Lane::new(link), Semaphore::new(1));
        Self { requests, lane, census: Mutex::default(), turn, paces: Mutex::default() }
    }

    /// Whether a provider was seen a moment ago.
    pub fn is_served(&self) -> bool {
        self.census.lock().last.is_some_and(|(at, served)| served && at.elapsed() < FRESH)
    }

    /// Fails unless the queue has a consumer. RabbitMQ no longer has a flag that would ask this of each message.
    pub async fn find_provider(&self, link: &Link) -> Result<()> {
        let mut pause = Pause::new();
        loop {
            match self.has_provider(link).await {
                Ok(true) => return Ok(()),
                Ok(false) => {
                    let just_back = link.connected().await?.is_back_within(REJOIN);
                    if !(just_back && self.census.lock().ever_served) {
                        return Err(unserved(&self.requests));
                    }
                }
                Err(error) if error.kind() == ErrorKind::ConnectionLost => {}
                Err(error) => return Err(error),
            }
            pause.wait().await;
        }
    }

    /// Makes the next call count again.
    pub fn doubt(&self) {
        self.census.lock().last = None;
    }

    async fn has_provider(&self, link: &Link) -> Result<bool> {
        let asked = Instant::now();
        let _turn = self.turn.acquire().await;
        let idle = {
            let mut census = self.census.lock();
            // "Nobody" is never reused from before the call, or a provider that has just started would be missed.
            match census.last {
                Some((at, served)) if at >= asked || (served && at + FRESH > asked) => return Ok(served),
                _ => census.channel.take().filter(|channel| channel.status().connected()),
            }
        };
        let channel = match idle {
            Some(channel) => channel,
            None => link.channel().await?,
        };
        let (at, passive) = (Instant::now(), QueueDeclareOptions { passive: true, ..Default::default() });
        let served = match channel.queue_declare(self.requests.clone(), passive, Default::default()).await {
            Ok(queue) => queue.consumer_count() > 0,
            Err(error) if errors::code(&error) == Some(NOT_FOUND) => false,
            Err(error) => return Err(errors::cannot(format_args!("look at {}", self.requests), &error)),
        };
        let mut census = self.census.lock();
        let ever_served = census.ever_served || served;
        *census = Census { last: Some((at, served)), ever_served, channel: Some(channel) };
        Ok(served)
    }

    /// How many calls of `method` may share a message. One, until the method has proved quick.
    pub fn company(&self, method: &str) -> u8 {
        self.paces.lock().get(method).map_or(1, Pace::company)
    }

    pub fn learn(&self, method: &str, report: Report) {
        if report.room == 0 {
            return;
        }
        let mut paces = self.paces.lock();
        match paces.get_mut(method) {
            Some(pace) => pace.learn(report),
            None => drop(paces.insert(method.into(), Pace::after(report))),
        }
    }
}

pub(super) fn unserved(queue: &ShortString) -> Error {
    Error::new(ErrorKind::NoProvider, format!("no provider consumes from the queue {queue}"))
}

/// A moving average of a method's handler time, and the room that its last provider had.
struct Pace(Report);

impl Pace {
    /// One quick call proves little, so the average starts slow and has to come down.
    fn after(first: Report) -> Self {
        Self(Report { micros: first.micros.max(WORK_PER_PACK_MICROS), ..first })
    }

    fn learn(&mut self, report: Report) {
        let micros = self.0.micros - self.0.micros.div_ceil(16) + report.micros / 16;
        self.0 = Report { micros, ..report };
    }

    fn company(&self) -> u8 {
        (WORK_PER_PACK_MICROS / self.0.micros.max(1)).clamp(1, self.0.room.into()) as u8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn company_after(times: impl IntoIterator<Item = u32>, room: u8) -> u8 {
        let mut reports = times.into_iter().map(|micros| Report { micros, room });
        let mut pace = Pace::after(reports.next().unwrap());
        reports.for_each(|report| pace.learn(report));
        pace.company()
    }

    #[test]
    fn only_a_method_that_keeps_being_quick_is_packed() {
        assert_eq!(company_after([5; 3], 32), 1);
        assert_eq!(company_after([5; 100], 32), 32);
        assert_eq!(company_after([5; 100], 1), 1);
        assert_eq!(company_after([1000; 200], 32), 4);
        assert_eq!(company_after([u32::MAX; 200], 32), 1);
        let sometimes_slow = (0..199).map(|call| if call % 20 == 0 { 500_000 } else { 5 });
        assert_eq!(company_after(sometimes_slow, 32), 1);
    }
}
