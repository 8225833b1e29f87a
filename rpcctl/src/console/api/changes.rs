//! Changes from the page. Each is made only if it would still do what the operator was told and agreed to.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use rpc_core::registry::{Adjustment, Record, Rule, Rules};
use serde::{Deserialize, Serialize};

use super::app::App;
use super::preview::{Preview, Suspects};
use crate::actions::letters::{self, Choice};
use crate::actions::nodes::{self, Instances};
use crate::actions::rules::{self, Draft};
use crate::actions::source::Source;
use crate::console::monitor::Node;
use crate::failure::{Result, bad_input, unable};
use crate::flags::pair;
use crate::fleet::{Health, NodeId};
use crate::names::Service;
use crate::output::{counted, some_of};

#[derive(Deserialize)]
pub struct Request {
    change: Change,
    /// What the operator agreed to. Without it, nothing is changed.
    confirmed: Option<Preview>,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Change {
    Drain {
        nodes: Vec<String>,
    },
    Resume {
        nodes: Vec<String>,
    },
    Weight {
        nodes: Vec<String>,
        weight: String,
    },
    /// Each part is as it was typed, and as `route add` takes it.
    AddRule {
        service: String,
        to: String,
        when: String,
        percent: String,
        strict: bool,
    },
    SetPercent {
        id: String,
        percent: String,
    },
    RemoveRule {
        id: String,
    },
    ReplayOne {
        source: Source,
        id: String,
    },
    ReplayOldest {
        source: Source,
        count: usize,
    },
    Forget {
        service: Option<Service>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Preview(Preview),
    Done(String),
}

/// A change that has been checked.
enum Action {
    Adjust(Instances, Adjustment),
    AddRule { rule: Rule, in_rotation: Vec<Record>, force: bool },
    RemoveRule(String),
    Replay { source: Source, ids: Vec<String>, oldest: usize },
    Forget(Option<Service>),
}

pub async fn change(State(app): State<Arc<App>>, Json(request): Json<Request>) -> Result<Json<Answer>> {
    let (preview, action) = plan(&app, request.change).await?;
    if request.confirmed.as_ref() != Some(&preview) {
        return Ok(Json(Answer::Preview(preview)));
    }
    // On a task of its own, so that closing the tab cannot leave it half made.
    let making = tokio::spawn(async move {
        let done = action.perform(&app).await;
        app.changed.notify_one();
        done
    });
    Ok(Json(Answer::Done(making.await.map_err(|error| unable("finish the change", error))??)))
}

async fn plan(app: &App, change: Change) -> Result<(Preview, Action)> {
    match change {
        Change::Drain { nodes } => Live::read(app).await?.adjust(&nodes, Adjustment::Drain),
        Change::Resume { nodes } => Live::read(app).await?.adjust(&nodes, Adjustment::Resume),
        Change::Weight { nodes, weight } => {
            let change = nodes::weight(weight.trim()).map_err(bad_input)?;
            Live::read(app).await?.adjust(&nodes, change)
        }
        Change::AddRule { service, to, when, percent, strict } => {
            let service = Some(service.trim()).filter(|name| !name.is_empty()).map(str::parse).transpose()?;
            let (to, when, percent) = (pairs("tags", &to)?, pairs("metadata", &when)?, percentage(&percent)?);
            let rule = Draft { all: service.is_none(), service, to, when, percent, strict }.rule()?;
            Live::read(app).await?.add(rule)
        }
        Change::SetPercent { id, percent } => {
            let live = Live::read(app).await?;
            let rule = rules::remove(&app.session, &mut live.rules.clone(), &id)?;
            live.add(rule.percent(percentage(&percent)?))
        }
        Change::RemoveRule { id } => Live::read(app).await?.remove(id),
        Change::ReplayOne { source, id } => {
            let preview = replay_preview(&format!("each dead letter with the id {id}"), &source);
            Ok((preview, Action::Replay { source, ids: vec![id], oldest: 0 }))
        }
        Change::ReplayOldest { source, count } => {
            let preview = replay_preview(&format!("the oldest {}", counted(count, "dead letter")), &source);
            Ok((preview, Action::Replay { source, ids: Vec::new(), oldest: count }))
        }
        Change::Forget { service } => {
            let whose = service.as_ref().map_or("every service".into(), Service::to_string);
            let effect = format!("Stops showing the nodes of {whose} that have gone. Nothing else changes.");
            Ok((Preview { effects: vec![effect], warnings: Vec::new() }, Action::Forget(service)))
        }
    }
}

/// The registry as it is now, which may be later than the page.
struct Live<'a> {
    app: &'a App,
    records: Vec<Record>,
    rules: Rules,
    /// The nodes that could not take calls at the last look.
    unhealthy: BTreeSet<NodeId>,
    suspects: Suspects,
}

impl<'a> Live<'a> {
    async fn read(app: &'a App) -> Result<Self> {
        let (records, rules) =
            tokio::try_join!(app.session.registry.list(None), app.session.registry.rules())?;
        let overview = app.overview();
        let unhealthy =
            overview.listed().filter(|node| matches!(node.row.health, Health::Down | Health::Unready));
        let unhealthy = unhealthy.map(|node| NodeId::of(&node.record)).collect();
        let those = |wanted: fn(&Node) -> bool| {
            overview.listed().filter(|node| wanted(node)).map(|node| node.record.clone()).collect()
        };
        let suspects = Suspects {
            failing: those(Node::is_failing),
            unmeasured: those(|node| node.unmeasured.is_some()),
            untried: those(|node| node.untried),
        };
        Ok(Self { app, records, rules, unhealthy, suspects })
    }

    fn is_up(&self, record: &Record) -> bool {
        !self.unhealthy.contains(&NodeId::of(record))
    }

    fn serving(&self) -> Vec<Record> {
        self.records.iter().filter(|record| record.in_rotation() && self.is_up(record)).cloned().collect()
    }

    fn adjust(&self, names: &[String], change: Adjustment) -> Result<(Preview, Action)> {
        let instances = Instances::find(&self.app.session, &self.records, names, &[])?;
        let preview = Preview::of_nodes(
            &instances,
            change,
            &self.records,
            |record| self.is_up(record),
            &self.suspects,
            &self.rules,
        );
        Ok((preview, Action::Adjust(instances, change)))
    }

    fn add(&self, rule: Rule) -> Result<(Preview, Action)> {
        let (mut after, in_rotation) = (self.rules.clone(), self.serving());
        let summary = match after.add(rule.clone())? {
            Some(old) => format!("Replaces the rule “{old}” with “{rule}”."),
            None => format!("Adds the rule “{rule}”. Its nodes then get only what rules send them."),
        };
        let harm = rules::harm(&self.rules, &after, &in_rotation);
        let mut preview =
            Preview::of_rule(summary, &rule, [&self.rules, &after], &in_rotation, &self.suspects);
        preview.warnings.extend(harm.clone());
        preview.warnings.extend(rules::warnings(&self.app.session, &rule, &after, &in_rotation));
        Ok((preview, Action::AddRule { rule, in_rotation, force: harm.is_some() }))
    }

    fn remove(&self, id: String) -> Result<(Preview, Action)> {
        let mut after = self.rules.clone();
        let rule = rules::remove(&self.app.session, &mut after, &id)?;
        let summary = format!(
            "Removes the rule “{rule}”. This is no rollback: nodes that no rule names share all calls."
        );
        Ok((
            Preview::of_rule(summary, &rule, [&self.rules, &after], &self.serving(), &self.suspects),
            Action::RemoveRule(id),
        ))
    }
}

impl Action {
    /// Gives what was done.
    async fn perform(self, app: &App) -> Result<String> {
        let session = &app.session;
        match self {
            Self::Adjust(instances, change) => {
                instances.adjust(session, change).await?;
                let verb = match change {
                    Adjustment::Drain => "Drained",
                    Adjustment::Resume => "Resumed",
                    _ => "Set the weight of",
                };
                let records = app.overview().records();
                let chosen = records.iter().filter(|record| instances.has(record));
                let names = BTreeSet::from_iter(chosen.map(|record| &record.address));
                Ok(format!("{verb} {}.", some_of(&Vec::from_iter(names))))
            }
            Self::AddRule { rule, in_rotation, force } => {
                rules::add(session, &rule, &in_rotation, force).await?;
                Ok(format!("Stored the rule “{rule}”."))
            }
            Self::RemoveRule(id) => {
                let rule = session.registry.edit_rules(|all| rules::remove(session, all, &id)).await?;
                Ok(format!("Removed the rule “{rule}”."))
            }
            Self::Replay { source, ids, oldest } => {
                let broker = app.broker().await?;
                let choice = if ids.is_empty() { Choice::Oldest(oldest) } else { Choice::Ids(&ids) };
                let done = letters::replay(&letters::open(&source, &broker)?, choice).await?;
                done.require_every_id()?;
                Ok(format!("Replayed {}.", counted(done.replayed, "dead letter")))
            }
            Self::Forget(service) => {
                app.forget(service).await;
                Ok("Forgot the nodes that have gone.".into())
            }
        }
    }
}

fn replay_preview(letters: &str, source: &Source) -> Preview {
    Preview {
        effects: vec![format!("Sends {letters} back to {}, with a fresh count of attempts.", source.source)],
        warnings: vec!["a handler that had begun its work will run again, so read the cause first".into()],
    }
}

fn pairs(field: &str, text: &str) -> Result<Vec<(String, String)>> {
    let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
    parts
        .map(|part| pair(part).map_err(|rule| bad_input(format!("“{part}” in the {field}: {rule}"))))
        .collect()
}

fn percentage(text: &str) -> Result<f64> {
    text.trim()
        .trim_end_matches(['%', ' '])
        .parse()
        .map_err(|_| bad_input("write the percentage as a number from 0 to 100"))
}
