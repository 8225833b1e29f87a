//! Finds the routing rule that takes a call, without trying each of hundreds.

use rustc_hash::FxHashMap;

use crate::Metadata;
use crate::registry::Rule;

/// The rules that cover one service.
pub struct RuleIndex {
    /// In the order in which they are tried.
    rules: Vec<Rule>,
    /// The positions of the rules that have conditions, by the value that their first asks for.
    by_value: FxHashMap<String, Vec<usize>>,
    /// The positions of the others.
    unconditional: Vec<usize>,
}

impl RuleIndex {
    pub fn new(rules: Vec<Rule>) -> Self {
        let (mut by_value, mut unconditional) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
        for (position, rule) in rules.iter().enumerate() {
            match rule.when.values().next() {
                Some(value) => by_value.entry(value.clone()).or_default().push(position),
                None => unconditional.push(position),
            }
        }
        Self { rules, by_value, unconditional }
    }

    /// The first rule whose conditions the metadata meets, and whose percentage includes `draw`, with its position.
    #[inline]
    pub fn find(&self, metadata: &Metadata, draw: impl Fn() -> u64) -> Option<(usize, &Rule)> {
        if self.rules.is_empty() {
            return None;
        }
        let takes = |&position: &usize| {
            let rule = &self.rules[position];
            rule.matches(metadata) && rule.includes(&draw)
        };
        let candidates = metadata.iter().filter_map(|(_, value)| self.by_value.get(value));
        let firsts = candidates
            .chain([&self.unconditional])
            .filter_map(|positions| positions.iter().copied().find(takes));
        firsts.min().map(|position| (position, &self.rules[position]))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_finds_the_rule_that_trying_each_in_turn_would() {
        let mut random = StdRng::seed_from_u64(7);
        let pairs = |random: &mut StdRng, most| -> Vec<_> {
            let count = random.random_range(0..=most);
            let mut pick = |words: [&'static str; 3]| words[random.random_range(0..3)];
            (0..count).map(|_| (pick(["tenant", "Region", "plan"]), pick(["a", "b", "A"]))).collect()
        };
        let mut found = 0;
        for _ in 0..2000 {
            let rule = |number: usize| {
                let rule = Rule::to("track", number.to_string()).percent(random.random_range(0.0..=100.0));
                pairs(&mut random, 2).into_iter().fold(rule, |rule, (key, value)| rule.when(key, value))
            };
            let rules: Vec<_> = (0..6).map(rule).collect();
            let (mut metadata, draw) = (Metadata::new(), random.random());
            for (key, value) in pairs(&mut random, 4) {
                metadata.insert(key, value);
            }
            let expected =
                rules.iter().enumerate().find(|(_, rule)| rule.matches(&metadata) && rule.includes(|| draw));
            assert_eq!(RuleIndex::new(rules.clone()).find(&metadata, || draw), expected);
            found += usize::from(expected.is_some_and(|(_, rule)| !rule.when.is_empty()));
        }
        assert!(found > 200, "only {found} calls met a rule's conditions");
    }
}
