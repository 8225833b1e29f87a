//! A namespace's routing rules, as one document with a revision.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::rule::Rule;
use crate::error::{Error, ErrorKind, Result};

/// Goes up only for a change that older readers must not ignore.
const FORMAT: u32 = 1;

/// Every process holds the whole document, and a call may be tried against every rule.
const MAX_RULES: usize = 256;
const MAX_BYTES: usize = 64 * 1024;

/// The routing rules of a namespace, in the order in which they are tried: those with conditions on metadata first,
/// and otherwise the oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    revision: u64,
    /// The revision of the edit that began this document from nothing.
    origin: u64,
    rules: Vec<Rule>,
    /// The JSON of each rule that this build cannot read, and why. An edit writes them back as they were.
    unreadable: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
struct Document {
    format: u32,
    revision: u64,
    #[serde(default)]
    origin: u64,
    rules: Vec<Box<RawValue>>,
}

impl Rules {
    /// Grows with each change. It is 0 if no rule was ever stored.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The rules that this build can read.
    pub fn iter(&self) -> std::slice::Iter<'_, Rule> {
        self.rules.iter()
    }

    /// For each rule that this build cannot read, and so skips, the reason.
    pub fn unreadable(&self) -> impl Iterator<Item = &str> {
        self.unreadable.iter().map(|(_, reason)| reason.as_str())
    }

    /// Adds a rule, or refuses a bad one. It takes the place of a rule with the same [id](Rule::id), and returns that.
    pub fn add(&mut self, rule: Rule) -> Result<Option<Rule>> {
        rule.check()?;
        let mut grown = self.clone();
        let replaced = match grown.position(&rule.id()) {
            Some(index) => Some(std::mem::replace(&mut grown.rules[index], rule)),
            None => {
                grown.rules.push(rule);
                None
            }
        };
        grown.rules.sort_by_key(|rule| rule.when.is_empty());
        // The revision and origin that are stored may have more digits than the present ones.
        let (count, size) = (
            grown.rules.len(),
            Self { revision: u64::MAX, origin: u64::MAX, ..grown.clone() }.encode().len(),
        );
        if count > MAX_RULES || size > MAX_BYTES {
            return Err(Error::config(format!(
                "{count} rules of {size} bytes are over the limit of {MAX_RULES} rules and {MAX_BYTES} bytes"
            )));
        }
        *self = grown;
        Ok(replaced)
    }

    /// Removes the rule with this [id](Rule::id), and returns it.
    pub fn remove(&mut self, id: &str) -> Option<Rule> {
        self.position(id).map(|index| self.rules.remove(index))
    }

    /// Removes the rules that this build cannot read, and tells how many there were.
    pub fn remove_unreadable(&mut self) -> usize {
        std::mem::take(&mut self.unreadable).len()
    }

    /// The same rules as the next revision, for a registry to store.
    ///
    /// A revision is the time in milliseconds, unless the last one was later. So an edit that is made after a registry
    /// has lost the document still counts as newer than the copies from before.
    #[must_use]
    pub fn revised(&self) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let revision = now.max(self.revision.saturating_add(1));
        let origin = if self.revision == 0 { revision } else { self.origin };
        Self { revision, origin, ..self.clone() }
    }

    /// Both documents' rules, if one was begun from nothing after the other was written. That happens when an operator
    /// edits a registry that has lost its rules, before they are put back. For the same match the later rule wins.
    pub fn merged_with(&self, other: &Self) -> Option<Self> {
        let (older, newer) = if self.revision < other.revision { (self, other) } else { (other, self) };
        if older.revision == 0 || newer.origin <= older.revision {
            return None;
        }
        let mut merged = Self { revision: newer.revision, ..older.clone() };
        for rule in newer.iter() {
            // It fails only over the limit of the document's size.
            let _ = merged.add(rule.clone());
        }
        Some(merged.revised())
    }

    /// The stored form: one line of JSON.
    pub fn encode(&self) -> String {
        let readable = self.rules.iter().map(serde_json::value::to_raw_value);
        let unreadable = self.unreadable.iter().map(|(json, _)| RawValue::from_string(json.clone()));
        let rules = readable.chain(unreadable).collect::<Result<_, _>>();
        let document = rules.and_then(|rules| {
            serde_json::to_string(&Document {
                format: FORMAT,
                revision: self.revision,
                origin: self.origin,
                rules,
            })
        });
        document.expect("rules are text and numbers, and the unreadable ones were read as JSON")
    }

    /// Reads the stored form. The error is `Unsupported` for a later format, and `Registry` for a broken document.
    pub fn decode(stored: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let broken =
            |cause: String| Error::new(ErrorKind::Registry, format!("the routing rules are broken: {cause}"));
        let Header { format } = serde_json::from_slice(stored).map_err(|error| broken(error.to_string()))?;
        if format != FORMAT {
            let message =
                format!("the routing rules have format {format}, and this build reads format {FORMAT}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if stored.len() > MAX_BYTES {
            return Err(broken(format!("they take {} bytes, over the limit of {MAX_BYTES}", stored.len())));
        }
        let document: Document = serde_json::from_slice(stored).map_err(|error| broken(error.to_string()))?;
        let mut rules = Self { revision: document.revision, origin: document.origin, ..Self::default() };
        for json in document.rules {
            match read_rule(json.get()) {
                Ok(rule) => rules.rules.push(rule),
                Err(reason) => rules.unreadable.push((json.get().to_owned(), reason)),
            }
        }
        rules.rules.sort_by_key(|rule| rule.when.is_empty());
        Ok(rules)
    }

    fn position(&self, id: &str) -> Option<usize> {
        self.rules.iter().position(|rule| rule.id() == id)
    }
}

fn read_rule(json: &str) -> Result<Rule, String> {
    let rule: Rule = serde_json::from_str(json).map_err(|error| error.to_string())?;
    rule.check().map_err(|error| error.message().to_owned())?;
    Ok(rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = r#"{"format":1,"revision":1798880000000,"origin":1798870000000,"rules":[{"when":{"tenant":"acme"},"to":{"track":"canary"},"percent":100.0,"strict":true},{"service":"Shop","version":"2.1","to":{"track":"canary"},"percent":5.0}]}"#;

    fn canary() -> Rule {
        Rule::to("track", "canary").for_service("Shop").for_version("2.1").percent(5.0)
    }

    #[test]
    fn a_format_1_sample_is_read_and_written_unchanged() {
        let mut rules = Rules { revision: 1_798_880_000_000, origin: 1_798_870_000_000, ..Rules::default() };
        rules.add(canary()).unwrap();
        rules.add(Rule::to("track", "canary").when("Tenant", "acme").strict()).unwrap();
        assert_eq!(rules.encode(), SAMPLE);
        assert_eq!(Rules::decode(SAMPLE.as_bytes()).unwrap(), rules);
    }

    #[test]
    fn a_rule_of_a_later_build_is_skipped_and_survives_an_edit() {
        let later = SAMPLE.replace(r#""strict":true"#, r#""method":"refund""#);
        let mut rules = Rules::decode(later.as_bytes()).unwrap();
        assert_eq!(Vec::from_iter(rules.iter()), [&canary()]);
        assert!(rules.unreadable().next().unwrap().contains("`method`"));
        assert_eq!(rules.remove(&canary().id()), Some(canary()));
        assert!(rules.encode().contains(r#""method":"refund""#));
        assert_eq!(Rules::decode(br#"{"format":2}"#).unwrap_err().kind(), ErrorKind::Unsupported);
    }

    #[test]
    fn the_same_match_replaces_its_rule_and_a_bad_rule_changes_nothing() {
        let mut rules = Rules::default();
        assert_eq!(rules.add(canary()).unwrap(), None);
        assert_eq!(rules.add(canary().percent(0.0)).unwrap(), Some(canary()));
        for (bad, cause) in [
            (canary().percent(100.5), "from 0 to 100"),
            (canary().percent(f64::NAN), "from 0 to 100"),
            (canary().for_service("a b"), "bad service name"),
            (Rule::to("track", "a").for_version("1"), "no service"),
            (Rule::to("track", ""), "1 to 256 bytes"),
            (Rule::to("a=b", "c"), "bad tag name"),
            (canary().when("a b", "c"), "bad metadata key"),
        ] {
            assert!(rules.add(bad).unwrap_err().message().contains(cause), "{cause}");
        }
        assert_eq!(Vec::from_iter(rules.iter()), [&canary().percent(0.0)]);

        let refusal = (0..).find_map(|tenant| rules.add(canary().when("tenant", format!("{tenant}"))).err());
        assert!(refusal.unwrap().message().contains("over the limit"));
        assert_eq!(Rules::decode(rules.revised().encode().as_bytes()).unwrap().iter().count(), MAX_RULES);
    }

    #[test]
    fn keys_fall_in_a_percentage_evenly_and_stay_in_as_it_grows() {
        let draws =
            Vec::from_iter((0..20_000).map(|user| Rule::draw_for_key(format!("user-{user}").as_bytes())));
        let taken = |rule: Rule| Vec::from_iter(draws.iter().copied().filter(|draw| rule.includes(|| *draw)));
        let few = taken(canary());
        assert!((900..1100).contains(&few.len()), "{}", few.len());
        assert!(few.iter().all(|draw| canary().percent(6.0).includes(|| *draw)));
        let other = canary().for_service("Stock").percent(50.0);
        assert!((400..600).contains(&few.iter().filter(|draw| other.includes(|| **draw)).count()));
        assert_eq!((taken(canary().percent(0.0)).len(), taken(canary().percent(100.0)).len()), (0, 20_000));
    }
}
