//! A small shop. The README has a tour.

pub mod api;
pub mod auth;
pub mod events;
pub mod gateway;
pub mod orders;
pub mod payments;
pub mod stock;
