//! The nodes of one service at one moment, with what balancers need worked out once.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use super::node::Node;
use super::rule_index::RuleIndex;
use crate::hash::{mix, stable_hash};
use crate::registry::{Record, Rule};

pub struct NodeSet {
    /// Only nodes that are in rotation.
    pub members: Vec<Member>,
    pub rules: RuleIndex,
    /// How many an operator has drained, or given no weight.
    pub out_of_rotation: usize,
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
    /// The positions of the routing rules that name it, in order.
    pub named_by: Vec<usize>,
}

impl Member {
    /// Whether it gets only the calls that rules send it.
    pub fn is_reserved(&self) -> bool {
        !self.named_by.is_empty()
    }
}

impl NodeSet {
    pub fn new(all: impl IntoIterator<Item = Member>, rules: Vec<Rule>) -> Self {
        let all = all.into_iter().map(|member| {
            let named_by =
                (0..rules.len()).filter(|&position| rules[position].names(&member.record)).collect();
            Member { named_by, ..member }
        });
        let (members, out_of_rotation): (Vec<_>, Vec<_>) =
            all.partition(|member| member.record.in_rotation());
        let weights = || members.iter().map(|member| u64::from(member.record.weight));
        let (mut totals, mut total) = (Vec::with_capacity(members.len()), 0);
        for weight in weights() {
            total += weight;
            totals.push(total);
        }
        let heaviest = members.iter().map(|member| member.record.weight).max().unwrap_or(0);
        let equal_weights = weights().all(|weight| weight == u64::from(heaviest));
        let turn = AtomicU64::new(rand::random::<u32>().into());
        Self {
            members,
            rules: RuleIndex::new(rules),
            out_of_rotation: out_of_rotation.len(),
            equal_weights,
            heaviest,
            turn,
            totals,
            ring: OnceLock::new(),
        }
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
}
