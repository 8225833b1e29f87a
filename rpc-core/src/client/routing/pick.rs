//! The order in which an attempt considers a service's nodes.

use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::balance::{Balancer, Choice};
use super::node::NodeId;
use super::node_set::{Member, NodeSet};
use crate::context::Head;
use crate::hash::{mix, stable_hash};
use crate::registry::Rule;

/// A client's settings for choosing nodes.
pub struct Policy {
    pub balancer: Box<dyn Balancer>,
    pub warm_up: Duration,
    pub provider_wait: Duration,
}

/// What one attempt asks of its node.
#[derive(Clone, Copy)]
pub struct Needs<'a> {
    pub required: &'a [(String, String)],
    pub preferred: &'a [(String, String)],
    pub key: Option<u64>,
    /// Has the call's metadata and id, for routing rules.
    pub head: &'a Head,
    /// The nodes of the call's earlier attempts.
    pub tried: &'a [NodeId],
    pub now: Instant,
}

/// How far down the order of preference a pick may go.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Reach {
    HealthyUntried,
    Untried,
    Any,
}

struct Tier {
    reach: Reach,
    healthy: bool,
    untried: bool,
}

const TIERS: [Tier; 4] = [
    Tier { reach: Reach::HealthyUntried, healthy: true, untried: true },
    Tier { reach: Reach::Untried, healthy: false, untried: true },
    Tier { reach: Reach::Any, healthy: true, untried: false },
    Tier { reach: Reach::Any, healthy: false, untried: false },
];

impl Needs<'_> {
    /// The routing rule that takes the call, and its position. It is the same for every attempt, while the rules stay the same.
    #[inline]
    pub(super) fn rule<'s>(&self, set: &'s NodeSet) -> Option<(usize, &'s Rule)> {
        let draw =
            || self.key.or_else(|| Some(stable_hash(&self.head.call_id?.0))).unwrap_or_else(rand::random);
        set.rules.find(&self.head.metadata, draw)
    }
}

impl Policy {
    /// Takes the first tier that has a node with the required tags. Within it, the nodes of the call's routing rule
    /// come before those that no rule names, and then the preferred tags count.
    pub(super) fn pick<'s>(&self, set: &'s NodeSet, needs: &Needs<'_>, reach: Reach) -> Option<&'s Member> {
        let rule = needs.rule(set);
        for tier in TIERS.iter().filter(|tier| tier.reach <= reach) {
            let allowed = |member: &Member| {
                (!tier.healthy || member.node.is_healthy(needs.now))
                    && !(tier.untried && needs.tried.contains(&member.node.id))
                    && needs.required.iter().all(|tag| has_tag(member, tag))
            };
            if let Some((position, rule)) = rule {
                let named =
                    |member: &Member| member.named_by.binary_search(&position).is_ok() && allowed(member);
                if let Some(member) = self.prefer(set, needs, &named) {
                    return Some(member);
                }
                if rule.strict {
                    continue;
                }
            }
            if let Some(member) = self.prefer(set, needs, &|member| !member.is_reserved() && allowed(member))
            {
                return Some(member);
            }
        }
        None
    }

    /// Narrows the nodes by each preferred tag in turn, passing over a tag that would leave none.
    #[inline]
    fn prefer<'s>(
        &self,
        set: &'s NodeSet,
        needs: &Needs<'_>,
        allowed: &dyn Fn(&Member) -> bool,
    ) -> Option<&'s Member> {
        if needs.preferred.is_empty() {
            return self.balance(set, needs, allowed);
        }
        let mut kept = SmallVec::<[&(String, String); 4]>::new();
        let fits = |member: &Member, kept: &[&(String, String)]| {
            kept.iter().all(|tag| has_tag(member, tag)) && allowed(member)
        };
        for tag in needs.preferred {
            kept.push(tag);
            if !set.members.iter().any(|member| fits(member, &kept)) {
                kept.pop();
            }
        }
        // The last of the best nodes may have been ejected since the look above.
        self.balance(set, needs, &|member| fits(member, &kept)).or_else(|| self.balance(set, needs, allowed))
    }

    /// Asks the balancer. A node that is still warming up keeps only its share of the picks.
    fn balance<'s>(
        &self,
        set: &'s NodeSet,
        needs: &Needs<'_>,
        allowed: &dyn Fn(&Member) -> bool,
    ) -> Option<&'s Member> {
        let ask = |allowed: &dyn Fn(&Member) -> bool| {
            let choice = Choice { set, allowed, key: needs.key };
            let picked = self.balancer.pick(&choice).filter(|&node| choice.allows(node));
            picked.or_else(|| choice.random()).map(|node| &set.members[node])
        };
        if self.warm_up.is_zero() {
            return ask(allowed);
        }
        // A key always hashes to the same fraction, so it moves to a new node once and stays.
        let fraction = needs.key.map_or_else(rand::random, |key| mix(key) as f64 / u64::MAX as f64);
        let share = |joined: Instant| (needs.now - joined).div_duration_f64(self.warm_up).max(0.1);
        ask(&|member| allowed(member) && member.joined.is_none_or(|joined| fraction <= share(joined)))
            .or_else(|| ask(allowed))
    }
}

fn has_tag(member: &Member, (key, value): &(String, String)) -> bool {
    member.record.tags.get(key) == Some(value)
}
