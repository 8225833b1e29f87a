//! A small shop: a gateway, orders, payments and stock.
