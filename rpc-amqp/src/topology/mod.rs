//! Turns descriptions of exchanges and queues into checked declarations, and sends them.

mod exchange;
mod queue;

use std::time::Duration;

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, ExchangeKind};
use rpc_core::Result;

use self::exchange::Rule;
pub use self::exchange::{Binding, Exchange};
pub use self::queue::Queue;
use crate::errors::{self, config};
use crate::message::{check_table, text};
use crate::names::{self, Namespace};
use crate::work::MAX_INTERRUPTIONS;

/// Declarations in the order that the broker needs them.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Topology(Vec<Declaration>);

#[derive(Clone, PartialEq)]
enum Declaration {
    Exchange { name: ShortString, kind: ExchangeKind, arguments: FieldTable },
    Queue { name: ShortString, arguments: FieldTable },
    Binding { source: ShortString, target: Target, key: ShortString, arguments: FieldTable },
}

#[derive(Clone, PartialEq)]
enum Target {
    Queue(ShortString),
    Exchange(ShortString),
}

impl Topology {
    pub fn of_exchange(exchange: &Exchange, namespace: &Namespace) -> Result<(ShortString, Self)> {
        let mut topology = Self::default();
        Ok((topology.add_exchange(exchange, namespace)?, topology))
    }

    pub fn of_queue(queue: &Queue, namespace: &Namespace) -> Result<Self> {
        let name = namespace.queue(&queue.name)?;
        let dead = names::dead(&name);
        let mut arguments = match (queue.quorum, queue.max_priority) {
            (true, Some(_)) => return Err(config(format!("the quorum queue {name} cannot have priorities"))),
            (true, None) => {
                // Past its delivery limit a quorum queue drops a message, unless it has somewhere to put it.
                let mut arguments = quorum_into(&dead);
                arguments.insert("x-delivery-limit".into(), AMQPValue::LongLongInt(MAX_INTERRUPTIONS.into()));
                arguments
            }
            (false, priorities) => classic(priorities),
        };
        for (argument, value) in &queue.arguments {
            let value = (value.as_i64().map(AMQPValue::LongLongInt))
                .or(value.as_bool().map(AMQPValue::Boolean))
                .or(value.as_str().map(text))
                .ok_or_else(|| config(format!("{argument} must be a whole number, a boolean or text")))?;
            arguments.insert(names::short("name of a queue argument", argument)?, value);
        }
        check_table("queue's arguments", &arguments)?;

        let mut topology = Self::plain_queue(&dead, None);
        topology.0.push(Declaration::Queue { name: name.clone(), arguments });
        for (source, binding) in &queue.bindings {
            topology.add_binding(source, binding, Target::Queue(name.clone()), namespace)?;
        }
        Ok(topology)
    }

    /// A durable classic queue. Dead letters need one: looking at a quorum queue's messages reorders them, and
    /// counts toward its delivery limit.
    pub fn plain_queue(name: &ShortString, max_priority: Option<u8>) -> Self {
        Self(vec![Declaration::Queue { name: name.clone(), arguments: classic(max_priority) }])
    }

    /// A queue that holds each message for `delay` and then returns it to `queue`. Messages expire only at the head
    /// of a queue, so each delay has its own.
    pub fn retry_queue(queue: &ShortString, delay: Duration) -> Self {
        let mut arguments = quorum_into(queue);
        arguments.insert("x-message-ttl".into(), AMQPValue::LongLongInt(delay.as_millis() as i64));
        Self(vec![Declaration::Queue { name: names::retry(queue, delay), arguments }])
    }

    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// A refusal closes `channel`.
    pub async fn declare(&self, channel: &Channel) -> Result<()> {
        for declaration in &self.0 {
            declaration.send(channel).await.map_err(|error| errors::cannot(declaration, &error))?;
        }
        Ok(())
    }

    fn add_exchange(&mut self, exchange: &Exchange, namespace: &Namespace) -> Result<ShortString> {
        let name = namespace.exchange(&exchange.name)?;
        let mut arguments = FieldTable::default();
        if let Some(alternate) = &exchange.alternate {
            if names::is_built_in(name.as_str()) {
                return Err(config(format!("the built-in exchange {name} cannot be given an alternate")));
            }
            let alternate = self.add_exchange(alternate, namespace)?;
            arguments.insert("alternate-exchange".into(), text(alternate.as_str()));
        }
        let declaration =
            Declaration::Exchange { name: name.clone(), kind: exchange.kind.clone(), arguments };
        if !self.0.contains(&declaration) {
            self.0.push(declaration);
        }
        for (source, binding) in &exchange.bindings {
            self.add_binding(source, binding, Target::Exchange(name.clone()), namespace)?;
        }
        Ok(name)
    }

    fn add_binding(
        &mut self,
        source: &Exchange,
        binding: &Binding,
        target: Target,
        namespace: &Namespace,
    ) -> Result<()> {
        let (key, arguments) = binding_fields(source, binding)?;
        let source = self.add_exchange(source, namespace)?;
        self.0.push(Declaration::Binding { source, target, key, arguments });
        Ok(())
    }
}

/// The broker takes any binding on any exchange, and ignores the parts that the exchange has no use for. That would
/// deliver events which the binding was meant to keep out, so it is refused here.
fn binding_fields(source: &Exchange, binding: &Binding) -> Result<(ShortString, FieldTable)> {
    let refuse = |cause: &str| Err(config(format!("cannot bind to the exchange {:?}: {cause}", source.name)));
    let mut arguments = FieldTable::default();
    let key = match (&source.kind, &binding.0) {
        (ExchangeKind::Direct | ExchangeKind::Topic, Rule::Key(key)) => key,
        (ExchangeKind::Topic, Rule::Everything) => "#",
        (ExchangeKind::Direct | ExchangeKind::Topic, _) => return refuse("it needs a routing key"),
        (_, Rule::Everything) => "",
        (ExchangeKind::Fanout, Rule::Key(key)) if key.is_empty() => "",
        (ExchangeKind::Headers, Rule::Headers { mode, pairs }) => {
            for (name, value) in pairs {
                if name.starts_with("x-") {
                    return refuse("the broker does not match headers that start with `x-`");
                }
                let name = names::short("header name", name)?;
                if arguments.contains_key(name.as_str()) {
                    return refuse(&format!("one binding cannot match {name} twice; add a binding for each"));
                }
                arguments.insert(name, text(value));
            }
            arguments.insert("x-match".into(), text(mode));
            ""
        }
        (ExchangeKind::Headers, _) => return refuse("it needs Binding::all or Binding::any"),
        _ => return refuse("a fanout exchange does not filter; use Binding::everything"),
    };
    check_table("binding's headers", &arguments)?;
    Ok((names::short("binding key", key)?, arguments))
}

/// The type is spelled out, since a virtual host may default to another.
pub(crate) fn classic(max_priority: Option<u8>) -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), text("classic"));
    if let Some(highest) = max_priority {
        arguments.insert("x-max-priority".into(), AMQPValue::LongInt(highest.into()));
    }
    arguments
}

/// A quorum queue that passes what it gives up to `target`. With fewer arguments that hand-over can lose messages.
fn quorum_into(target: &ShortString) -> FieldTable {
    let mut arguments = FieldTable::default();
    for (name, value) in [
        ("x-queue-type", "quorum"),
        ("x-dead-letter-exchange", ""),
        ("x-dead-letter-routing-key", target.as_str()),
        ("x-dead-letter-strategy", "at-least-once"),
        ("x-overflow", "reject-publish"),
    ] {
        arguments.insert(name.into(), text(value));
    }
    arguments
}

impl Declaration {
    async fn send(&self, channel: &Channel) -> lapin::Result<()> {
        match self.clone() {
            Self::Exchange { name, kind, arguments } => {
                let passive = names::is_built_in(name.as_str());
                let options = ExchangeDeclareOptions { passive, durable: true, ..Default::default() };
                channel.exchange_declare(name, kind, options, arguments).await
            }
            Self::Queue { name, arguments } => {
                channel.queue_declare(name, QueueDeclareOptions::durable(), arguments).await.map(drop)
            }
            Self::Binding { source, target: Target::Queue(queue), key, arguments } => {
                channel.queue_bind(queue, source, key, Default::default(), arguments).await
            }
            Self::Binding { source, target: Target::Exchange(exchange), key, arguments } => {
                channel.exchange_bind(exchange, source, key, Default::default(), arguments).await
            }
        }
    }
}

impl std::fmt::Display for Declaration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exchange { name, .. } => write!(f, "declare the exchange {name}"),
            Self::Queue { name, .. } => write!(f, "declare the queue {name}"),
            Self::Binding { source, target: Target::Queue(name) | Target::Exchange(name), .. } => {
                write!(f, "bind {name} to {source}")
            }
        }
    }
}
