//! Tests of balancing, health, overload, shutdown and security.
