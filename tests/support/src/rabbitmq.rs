//! A private RabbitMQ broker.
