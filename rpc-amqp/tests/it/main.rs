//! Tests against a real RabbitMQ.

mod connecting;
mod dead_letters;
mod events;
mod recovery;
mod routing;
mod support;
