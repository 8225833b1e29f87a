//! RabbitMQ transport, work queues and typed events for `rpc-core`.
