//! One routing rule: which calls it takes, and which nodes it sends them to.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hasher;

use fnv::FnvHasher;
use serde::{Deserialize, Serialize};

use super::names::{check_name, check_version};
use super::record::Record;
use crate::error::{Error, Result};
use crate::hash::{mix, stable_hash};
use crate::metadata::Metadata;
use crate::text::Printable;

/// Sends some calls to the nodes that have certain tags. Those nodes then get only what rules send them.
///
/// ```
/// use rpc_core::registry::Rule;
///
/// let canary = Rule::to("track", "canary").for_service("Shop").for_version("2.1").percent(5.0);
/// assert_eq!(canary.to_string(), "Shop@2.1: 5% to track=canary");
/// let tenant = Rule::to("track", "canary").when("tenant", "acme");
/// assert_eq!(tenant.to_string(), "all services when tenant=acme: 100% to track=canary");
/// ```
// An unknown field may narrow what the rule takes, so a build that does not know it must not apply the rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rule {
    /// The service whose calls it takes, or `None` for every service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// The version of that service, or `None` for every version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The metadata that a call must have, with keys in lower case.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub when: BTreeMap<String, String>,
    /// The tags that a node must have, all of them.
    pub to: BTreeMap<String, String>,
    /// How many of the matching calls it takes, from 0 to 100.
    pub percent: f64,
    /// Whether its calls fail when its nodes are gone, rather than go to the other nodes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
}

impl Rule {
    /// Sends every call of every service to the nodes with this tag.
    pub fn to(tag: impl Into<String>, value: impl Into<String>) -> Self {
        let to = BTreeMap::from([(tag.into(), value.into())]);
        Self { service: None, version: None, when: BTreeMap::new(), to, percent: 100.0, strict: false }
    }

    /// Takes only the calls of this service.
    #[must_use]
    pub fn for_service(self, service: impl Into<String>) -> Self {
        Self { service: Some(service.into()), ..self }
    }

    /// Takes only the calls of this version of its service.
    #[must_use]
    pub fn for_version(self, version: impl Into<String>) -> Self {
        Self { version: Some(version.into()), ..self }
    }

    /// Takes only the calls that have this metadata.
    #[must_use]
    pub fn when(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.when.insert(key.into().to_ascii_lowercase(), value.into());
        self
    }

    /// Takes only this share of the calls that match. With 0 its nodes get none.
    #[must_use]
    pub fn percent(self, percent: f64) -> Self {
        Self { percent, ..self }
    }

    /// Fails its calls when its nodes are gone.
    #[must_use]
    pub fn strict(self) -> Self {
        Self { strict: true, ..self }
    }

    /// Twelve hexadecimal digits that follow from its service, version and metadata, and from nothing else.
    pub fn id(&self) -> String {
        format!("{:012x}", self.match_hash() >> 16)
    }

    /// Whether it is about this service and version.
    pub fn covers(&self, service: &str, version: &str) -> bool {
        self.service.as_ref().is_none_or(|own| own == service)
            && self.version.as_ref().is_none_or(|own| own == version)
    }

    /// Whether a call with this metadata meets its conditions.
    pub fn matches(&self, metadata: &Metadata) -> bool {
        self.when.iter().all(|(key, value)| metadata.get(key) == Some(value))
    }

    /// Whether this is one of the nodes that it sends calls to.
    pub fn names(&self, record: &Record) -> bool {
        self.to.iter().all(|(tag, value)| record.tags.get(tag) == Some(value))
    }

    /// Whether a call falls in its percentage. `draw` gives the hash of the call's key, or a random number.
    ///
    /// A draw that is in stays in as the percentage grows, and what one rule says tells nothing about another.
    pub fn includes(&self, draw: impl FnOnce() -> u64) -> bool {
        let point = || (mix(draw() ^ self.match_hash()) >> 11) as f64 / (1_u64 << 53) as f64;
        self.percent >= 100.0 || point() < self.percent / 100.0
    }

    /// The draw of every call that has this key, on every client.
    pub fn draw_for_key(key: &[u8]) -> u64 {
        stable_hash(key)
    }

    pub(super) fn check(&self) -> Result<()> {
        let bad = |why: String| Err(Error::config(format!("bad rule: {why}")));
        match (&self.service, &self.version) {
            (None, Some(_)) => return bad("it has a version and no service".into()),
            (Some(service), _) => check_name("service name", service)?,
            (None, None) => {}
        }
        self.version.as_deref().map_or(Ok(()), check_version)?;
        if !(0.0..=100.0).contains(&self.percent) {
            return bad(format!("the percentage must be from 0 to 100, not {}", self.percent));
        }
        if self.to.is_empty() {
            return bad("it names no tag to send calls to".into());
        }
        for (tag, value) in &self.to {
            check_name("tag name", tag)?;
            if !(1..=256).contains(&value.len()) {
                return bad(format!("the value of tag {tag} must be 1 to 256 bytes"));
            }
        }
        let mut conditions = Metadata::new();
        for (key, value) in &self.when {
            conditions.insert(key, value);
        }
        conditions.check().or_else(|violation| bad(violation.to_string()))
    }

    /// The same in every build and on every machine, since ids are shown and keys must stay on their side.
    fn match_hash(&self) -> u64 {
        let mut hasher = FnvHasher::default();
        let target = [&self.service, &self.version].map(|part| part.as_deref().unwrap_or_default());
        let conditions = self.when.iter().flat_map(|(key, value)| [key.as_str(), value]);
        for part in target.into_iter().chain(conditions) {
            hasher.write(part.as_bytes());
            // No UTF-8 text has this byte.
            hasher.write(&[0xff]);
        }
        mix(hasher.finish())
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = |pairs: &BTreeMap<String, String>| {
            Printable(Vec::from_iter(pairs.iter().map(|(key, value)| format!("{key}={value}"))).join(","))
        };
        write!(f, "{}", Printable(self.service.as_deref().unwrap_or("all services")))?;
        if let Some(version) = &self.version {
            write!(f, "@{}", Printable(version))?;
        }
        if !self.when.is_empty() {
            write!(f, " when {}", pairs(&self.when))?;
        }
        write!(f, ": {}% to {}{}", self.percent, pairs(&self.to), if self.strict { ", strictly" } else { "" })
    }
}
