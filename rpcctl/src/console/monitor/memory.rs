//! Keeps figures in view for a while after their calls have stopped. A method that fails each time, but is called only
//! once a minute, would otherwise look well nearly always. So would a node that fails so often that clients avoid it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::counts::{Counts, Figures};

pub const KEPT: Duration = Duration::from_secs(300);

pub struct Memory<K>(BTreeMap<K, (Figures, Instant)>);

impl<K> Default for Memory<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Memory<K> {
    /// The figures of these rates, and the last ones of each key that is quiet now. A key that is `held` is never forgotten.
    pub fn update(
        &mut self,
        rates: BTreeMap<K, Counts>,
        now: Instant,
        held: impl Fn(&K) -> bool,
    ) -> BTreeMap<K, Figures> {
        self.0.retain(|key, (_, time)| now - *time < KEPT || held(key));
        for (figures, time) in self.0.values_mut() {
            figures.set_age(now - *time);
        }
        let busy = rates.into_iter().filter(|(_, counts)| !counts.is_empty());
        self.0.extend(busy.map(|(key, counts)| (key, (counts.figures(), now))));
        self.0.iter().map(|(key, (figures, _))| (key.clone(), figures.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::counts::Tone;
    use super::*;

    #[test]
    fn a_failure_is_remembered_for_five_quiet_minutes_or_while_it_is_held() {
        let (mut memory, start, mut failing) = (Memory::default(), Instant::now(), Counts::default());
        failing.add_calls(1.0);
        failing.add_errors("internal", 1.0);
        memory.update([("held", failing.clone()), ("plain", failing)].into(), start, |_| false);
        let mut after = |seconds| {
            let quiet = [("plain", Counts::default())].into();
            memory.update(quiet, start + Duration::from_secs(seconds), |key| *key == "held")
        };
        let Figures { tone, age, traffic, .. } = after(299)["plain"];
        assert_eq!((tone, age, traffic.calls), (Tone::Bad, Some(299), 0.0));
        assert_eq!(Vec::from_iter(after(300).into_keys()), ["held"]);
    }
}
