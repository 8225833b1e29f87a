//! Tests against a real RabbitMQ.

mod both_transports;
mod call_failures;
mod calls;
mod connecting;
mod dead_letters;
mod dedup;
mod desk;
mod events;
mod examples;
mod oneway;
mod recovery;
mod routing;
mod support;
