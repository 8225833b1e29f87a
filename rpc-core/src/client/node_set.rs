//! The nodes of one service at one moment, and the order in which a call considers them.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use super::balance::{Choice, mix, stable_hash};
use super::call::Call;
use super::node::Node;
use crate::registry::Record;

pub struct NodeSet {
    /// Only nodes that are in rotation.
    pub members: Vec<Member>,
    /// How many an operator has drained, or given no weight.
    pub resting: usize,
    pub equal_weights: bool,
    pub heaviest: u32,
    pub turn: AtomicU64,
    /// Running totals of the weights.
    totals: Vec<u64>,
    ring: OnceLock<Vec<(u64, u32)>>,
}

#[derive(Clone)]
pub struct Member {
    pub node: Arc<Node>,
    pub record: Arc<Record>,
    /// `None` for a node that was there at the first look-up, which needs no warm-up.
    pub joined: Option<Instant>,
}

/// How far down the order of preference a pick may go.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Reach {
    HealthyUntried,
    Untried,
    Any,
}

impl NodeSet {
    pub fn new(all: impl IntoIterator<Item = Member>) -> Self {
        let (members, resting): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|member| member.record.in_rotation());
        let weights = || members.iter().map(|member| u64::from(member.record.weight));
        let mut total = 0;
        let totals = weights().map(|weight| (total += weight, total).1).collect();
        let heaviest = members.iter().map(|member| member.record.weight).max().unwrap_or(0);
        let equal_weights = weights().all(|weight| weight == u64::from(heaviest));
        let turn = AtomicU64::new(rand::random::<u32>().into());
        Self { members, resting: resting.len(), equal_weights, heaviest, turn, totals, ring: OnceLock::new() }
    }

    /// Healthy nodes come before ejected ones, untried before tried, and within those, preferred tags first.
    pub fn pick(&self, call: &Call<'_>, reach: Reach) -> Option<Arc<Node>> {
        let options = call.options;
        let tagged = |member: &Member, tags: &[(String, String)]| {
            tags.iter().all(|(key, value)| member.record.tags.get(key) == Some(value))
        };
        let tiers = [
            (Reach::HealthyUntried, true, true),
            (Reach::Untried, false, true),
            (Reach::Any, true, false),
            (Reach::Any, false, false),
        ];
        for (_, healthy, untried) in tiers.into_iter().filter(|(needs, ..)| *needs <= reach) {
            let allowed = |member: &Member| {
                (!healthy || member.node.is_healthy())
                    && tagged(member, &options.required)
                    && !(untried && call.progress.has_tried(&member.node))
            };
            let preferred = |member: &Member| allowed(member) && tagged(member, &options.preferred);
            let first = (!options.preferred.is_empty()).then(|| self.balance(call, &preferred)).flatten();
            if let Some(member) = first.or_else(|| self.balance(call, &allowed)) {
                return Some(member.node.clone());
            }
        }
        None
    }

    /// The node at this fraction of `u64::MAX` along the weights.
    pub fn at(&self, fraction: u64) -> usize {
        let scaled = |range: u64| ((u128::from(fraction) * u128::from(range)) >> 64) as u64;
        if self.equal_weights {
            return scaled(self.members.len() as u64) as usize;
        }
        let point = scaled(self.totals.last().copied().unwrap_or(0));
        self.totals.partition_point(|total| *total <= point)
    }

    /// Points on a circle, as many for each node. They depend on addresses alone, so a restart keeps its keys.
    pub fn ring(&self) -> &[(u64, u32)] {
        const POINTS: u64 = 200;
        self.ring.get_or_init(|| {
            let points = self.members.iter().zip(0..).flat_map(|(member, number)| {
                let seed = stable_hash(member.record.address.as_bytes());
                (0..POINTS).map(move |point| (mix(seed.wrapping_add(point)), number))
            });
            let mut ring: Vec<_> = points.collect();
            ring.sort_unstable();
            ring
        })
    }

    /// Asks the balancer. A node that is still warming up keeps only its share of the picks.
    fn balance(&self, call: &Call<'_>, allowed: &dyn Fn(&Member) -> bool) -> Option<&Member> {
        let ask = |allowed: &dyn Fn(&Member) -> bool| {
            let choice = Choice { set: self, allowed, key: call.options.key };
            let picked = call.client.balancer.pick(&choice).filter(|&node| choice.allows(node));
            picked.or_else(|| choice.random()).map(|node| &self.members[node])
        };
        let warm_up = call.client.warm_up;
        if warm_up.is_zero() {
            return ask(allowed);
        }
        // A key draws the same lot each time, so it moves to a new node once and stays.
        let lot = call.options.key.map_or_else(rand::random, |key| mix(key) as f64 / u64::MAX as f64);
        let now = Instant::now();
        let share = |joined: Instant| (now - joined).div_duration_f64(warm_up).max(0.1);
        ask(&|member| allowed(member) && member.joined.is_none_or(|joined| lot <= share(joined)))
            .or_else(|| ask(allowed))
    }
}
