//! What one process has lately done.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::counts::Counts;
use super::page::{Page, Series};
use crate::names::Service;

/// How many readings the tables and the colours cover: ten seconds at the default interval.
const WINDOW: usize = 5;

pub struct Process {
    pub page: Page,
    /// Those that the registry lists for it. Its page may have others.
    pub services: BTreeSet<Service>,
    /// For each pair of readings, the time between them and the counters that grew. The latest is last.
    growth: VecDeque<(Duration, BTreeMap<Series, Counts>)>,
    /// For each second of the window.
    pub rates: BTreeMap<Series, Counts>,
}

impl Process {
    /// `earlier` is the same process at the last look.
    pub fn new(page: Page, earlier: Option<Self>) -> Self {
        let mut growth = VecDeque::new();
        if let Some(earlier) = earlier {
            let nothing = Counts::default();
            let grown = page.counters.iter().filter_map(|(series, counts)| {
                let grown = counts.since(earlier.page.counters.get(series).unwrap_or(&nothing));
                (!grown.is_empty()).then(|| (series.clone(), grown))
            });
            growth = earlier.growth;
            growth.push_back((page.time - earlier.page.time, grown.collect()));
            growth.drain(..growth.len().saturating_sub(WINDOW));
        }
        let elapsed = growth.iter().map(|(elapsed, _)| *elapsed).sum();
        let mut rates = BTreeMap::<Series, Counts>::new();
        for (series, grown) in growth.iter().flat_map(|(_, grown)| grown) {
            rates.entry(series.clone()).or_default().add_rate(grown, elapsed);
        }
        Self { page, services: BTreeSet::new(), growth, rates }
    }

    /// Whether any call of the service has ended since the process started.
    pub fn has_served(&self, service: &Service) -> bool {
        by_method(&self.page.counters, service).any(|(_, counts)| !counts.is_empty())
    }

    /// The rates of a service's calls in the window. It takes two readings to know them.
    pub fn served(&self, service: &Service) -> Option<Counts> {
        self.growth.back().map(|_| sum_of(&self.rates, service))
    }

    /// The same since the last reading.
    pub fn served_lately(&self, service: &Service) -> Option<Counts> {
        let ((elapsed, grown), mut rates) = (self.growth.back()?, Counts::default());
        rates.add_rate(&sum_of(grown, service), *elapsed);
        Some(rates)
    }

    /// The calls of each of a service's methods that have ended since the last reading.
    pub fn ended_lately(&self, service: &Service) -> BTreeMap<&str, &Counts> {
        self.growth.back().iter().flat_map(|(_, grown)| by_method(grown, service)).collect()
    }
}

fn sum_of(all: &BTreeMap<Series, Counts>, service: &Service) -> Counts {
    by_method(all, service).map(|(_, counts)| counts).sum()
}

fn by_method<'a>(
    all: &'a BTreeMap<Series, Counts>,
    service: &Service,
) -> impl Iterator<Item = (&'a str, &'a Counts)> {
    all.iter().filter_map(move |(series, counts)| match series {
        Series::Served(method) if method.service == *service => Some((&*method.name, counts)),
        _ => None,
    })
}
