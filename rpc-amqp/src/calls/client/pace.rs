//! How many requests may share a message, learnt from how long each method's handler takes.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::calls::pack::Report;

/// How much handler time one message may commit a single provider to.
const WORK_PER_PACK_MICROS: u32 = 4000;

/// The pace of each method of one service.
#[derive(Default)]
pub(super) struct Paces(Mutex<FxHashMap<String, Pace>>);

impl Paces {
    /// How many calls of `method` may share a message. One, until the method has proved quick.
    pub fn pack_size(&self, method: &str) -> u8 {
        self.0.lock().get(method).map_or(1, Pace::pack_size)
    }

    pub fn learn(&self, method: &str, report: Report) {
        if report.room == 0 {
            return;
        }
        let mut paces = self.0.lock();
        if let Some(pace) = paces.get_mut(method) {
            pace.learn(report);
        } else {
            paces.insert(method.into(), Pace::after(report));
        }
    }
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

    fn pack_size(&self) -> u8 {
        (WORK_PER_PACK_MICROS / self.0.micros.max(1)).clamp(1, self.0.room.into()) as u8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size_after(times: impl IntoIterator<Item = u32>, room: u8) -> u8 {
        let mut reports = times.into_iter().map(|micros| Report { micros, room });
        let mut pace = Pace::after(reports.next().unwrap());
        reports.for_each(|report| pace.learn(report));
        pace.pack_size()
    }

    #[test]
    fn only_a_method_that_keeps_being_quick_is_packed() {
        assert_eq!(size_after([5; 3], 32), 1);
        assert_eq!(size_after([5; 100], 32), 32);
        assert_eq!(size_after([5; 100], 1), 1);
        assert_eq!(size_after([1000; 200], 32), 4);
        assert_eq!(size_after([u32::MAX; 200], 32), 1);
        let sometimes_slow = (0..199).map(|call| if call % 20 == 0 { 500_000 } else { 5 });
        assert_eq!(size_after(sometimes_slow, 32), 1);
    }
}
