//! Callers that call one call after another, and their latency histogram.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use tokio::task::JoinHandle;

use crate::{Figures, Job, Metric, Round, answer_rounds};

/// Makes a [`Load`] whose callers send a copy of `$value` and check that it comes back.
///
/// Each caller has its own clone of one of `$clients`. This is a macro so that the call is compiled into the
/// caller's task, with no box or clone of the client per call.
#[macro_export]
macro_rules! echo {
    ($clients:expr, $value:expr, |$client:ident, $sent:ident| $call:expr) => {{
        let value = ::std::sync::Arc::new($value);
        $crate::repeat!($clients, value, |$client| {
            let $sent = Clone::clone(&*value);
            $crate::check(&$call, &*value)?
        })
    }};
}

/// Makes a [`Load`] whose callers run `$call` over and over, each with its own clone of the variable `$shared`.
#[macro_export]
macro_rules! repeat {
    ($clients:expr, $shared:ident, |$client:ident| $call:expr) => {{
        let clients = $clients.to_vec();
        $crate::Load::new(move |caller, mut meter| {
            let mut client = clients[caller % clients.len()].clone();
            let $shared = $shared.clone();
            async move {
                let $client = &mut client;
                loop {
                    $call;
                    if !meter.lap() {
                        return Ok(meter);
                    }
                    meter.rest().await;
                }
            }
        })
    }};
}

/// Makes a [`Load`] whose callers each read the endless stream that `$open` gives, and count its items as calls.
#[macro_export]
macro_rules! download {
    ($clients:expr, $length:ident, |$client:ident| $open:expr) => {{
        let clients = $clients.to_vec();
        $crate::Load::new(move |caller, meter| {
            let mut client = clients[caller % clients.len()].clone();
            async move {
                let $client = &mut client;
                $crate::payload::check_chunks($open, $length, meter).await
            }
        })
    }};
}

/// The load for a job, in a framework that takes any serde type. `$call!(method, value)` must make a [`Load`].
#[macro_export]
macro_rules! serde_load {
    ($job:expr, $call:ident) => {{
        use $crate::{Work, payload};
        match $job.work {
            Work::Text(length) => $call!(text, payload::text(length)),
            Work::Unicode(length) => $call!(text, payload::unicode(length)),
            Work::Bytes(length) => $call!(bytes, payload::bytes(length)),
            Work::ByteVec(length) => $call!(byte_vec, payload::byte_vec(length)),
            Work::Order(lines) => $call!(order, payload::order(lines)),
            Work::Payment(lines) => $call!(payment, $crate::payment::payment(lines)),
            Work::Fields(count) => $call!(fields, payload::fields(count)),
            Work::Nested(depth) => $call!(nested, payload::nested(depth)),
            Work::Map(entries) => $call!(map, payload::map(entries)),
            Work::List(length) => $call!(list, payload::list(length)),
            Work::Blobs(length) => $call!(blobs, payload::blobs(length)),
            Work::Opaque(count) => $call!(opaque, payload::opaque(count)),
            Work::Sleep(micros) => $call!(sleep, micros),
            Work::Burn(micros) => $call!(burn, micros),
            Work::Beside(length) => {
                $call!(text, payload::text(payload::SMALL)).beside($call!(bytes, payload::bytes(length)))
            }
            _ => return Err($job.unsupported()),
        }
    }};
}

/// Fails unless a reply is what was expected.
pub fn check<T: PartialEq + ?Sized>(reply: &T, expected: &T) -> Result<()> {
    ensure!(reply == expected, "a reply differs from what was sent");
    Ok(())
}

type Caller = JoinHandle<Result<Meter>>;

/// A recipe for caller tasks.
pub struct Load {
    spawn: Box<dyn Fn(usize, Meter) -> Caller>,
    units: u32,
    large: Option<Box<Load>>,
}

impl Load {
    /// How many callers run the load given to [`Load::beside`].
    const LARGE_CALLERS: usize = 2;

    /// `caller` gets its index, and must make calls until [`Meter::lap`] says to stop.
    pub fn new<F>(caller: impl Fn(usize, Meter) -> F + 'static) -> Self
    where
        F: Future<Output = Result<Meter>> + Send + 'static,
    {
        Self {
            spawn: Box::new(move |index, meter| tokio::spawn(caller(index, meter))),
            units: 1,
            large: None,
        }
    }

    /// Counts each call as this many items.
    pub fn of_items(self, units: u32) -> Self {
        Self { units, ..self }
    }

    /// Runs `large` at the same time, and reports its rate apart.
    pub fn beside(self, large: Load) -> Self {
        Self { large: Some(Box::new(large)), ..self }
    }

    /// Makes one call on each connection, and then runs the rounds that the runner asks for.
    pub async fn drive(self, job: &Job) -> Result<()> {
        for connection in 0..job.connections {
            (self.spawn)(connection, Meter::new(Instant::now(), Duration::ZERO, None)).await??;
        }
        answer_rounds(async |round| self.round(job.callers, job.pause, round).await).await
    }

    /// Runs one round.
    pub async fn round(&self, callers: usize, pause: Option<Duration>, round: Round) -> Result<Figures> {
        let start = Instant::now() + round.warm_up;
        let spawn = |load: &Load, callers| -> Vec<Caller> {
            (0..callers).map(|index| (load.spawn)(index, Meter::new(start, round.length, pause))).collect()
        };
        let large = self.large.as_ref().map(|large| spawn(large, Self::LARGE_CALLERS));
        let (calls, nanos) = gather(spawn(self, callers)).await?;
        let seconds = round.length.as_secs_f64();
        let micros = |quantile| nanos.value_at_quantile(quantile) as f64 / 1e3;
        let mut figures = Figures::from([
            (Metric::PerSecond, calls * f64::from(self.units) / seconds),
            (Metric::P50Micros, micros(0.5)),
            (Metric::P99Micros, micros(0.99)),
        ]);
        if let Some(large) = large {
            figures.insert(Metric::LargePerSecond, gather(large).await?.0 / seconds);
        }
        Ok(figures)
    }
}

async fn gather(callers: Vec<Caller>) -> Result<(f64, Histogram<u64>)> {
    let (mut calls, mut nanos) = (0.0, histogram());
    for caller in callers {
        let mut meter = caller.await??;
        calls += meter.calls;
        nanos.add(meter.latencies())?;
    }
    Ok((calls, nanos))
}

/// Nanoseconds up to a minute, to within 1%.
fn histogram() -> Histogram<u64> {
    let mut histogram = Histogram::new_with_max(60_000_000_000, 2).expect("the bounds are valid");
    // Touches every page now, so that a rare latency does not look like a leak later.
    std::hint::black_box(&mut histogram).clear();
    histogram
}

/// One caller's stopwatch. A call costs it one reading of the clock, and touches nothing shared.
pub struct Meter {
    start: Instant,
    end: Instant,
    last: Instant,
    pause: Option<Duration>,
    calls: f64,
    /// The latest latencies. Counting each at once would miss the cache on every call, since tasks move between cores.
    recent: Vec<u64>,
    nanos: Histogram<u64>,
}

impl Meter {
    const RECENT: usize = 64;

    fn new(start: Instant, length: Duration, pause: Option<Duration>) -> Self {
        let (recent, nanos) = (Vec::with_capacity(Self::RECENT), histogram());
        Self { start, end: start + length, last: Instant::now(), pause, calls: 0.0, recent, nanos }
    }

    /// Records that a call has just ended, and says whether to make another.
    #[inline]
    pub fn lap(&mut self) -> bool {
        self.lap_at(Instant::now())
    }

    /// Waits between two calls of a paced load. That time is no part of either.
    #[inline]
    pub async fn rest(&mut self) {
        if let Some(pause) = self.pause {
            tokio::time::sleep(pause).await;
            self.last = Instant::now().min(self.end);
        }
    }

    fn latencies(&mut self) -> &Histogram<u64> {
        for nanos in self.recent.drain(..) {
            self.nanos.saturating_record(nanos);
        }
        &self.nanos
    }

    #[inline]
    fn lap_at(&mut self, now: Instant) -> bool {
        let began = std::mem::replace(&mut self.last, now);
        if now > self.start {
            let took = now - began;
            self.recent.push(took.as_nanos() as u64);
            if self.recent.len() == Self::RECENT {
                self.latencies();
            }
            // A call that straddles an edge of the round counts by its share, so that slow calls give a true rate.
            self.calls += if began >= self.start && now <= self.end {
                1.0
            } else {
                (now.min(self.end) - began.max(self.start)).div_duration_f64(took)
            };
        }
        now < self.end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_time_inside_the_round_counts() {
        let second = Duration::from_secs(1);
        let origin = Instant::now();
        let mut meter = Meter { last: origin, ..Meter::new(origin + 3 * second, 4 * second, None) };
        let going_on = [2, 4, 6, 10].map(|at| meter.lap_at(origin + at * second));
        assert_eq!(going_on, [true, true, true, false]);
        assert_eq!(meter.calls, 0.5 + 1.0 + 0.25);
        assert_eq!(meter.latencies().len(), 3);
    }

    #[tokio::test]
    async fn a_wrong_reply_fails_the_round() {
        let load = crate::echo!([()], 1, |_client, sent| sent + 1);
        let round = Round { warm_up: Duration::ZERO, length: Duration::from_millis(1) };
        assert!(load.round(1, None, round).await.unwrap_err().to_string().contains("differs"));
    }
}
