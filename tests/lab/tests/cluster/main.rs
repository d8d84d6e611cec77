//! `kubectl apply`, then `dig`, then traffic: the controller with a real API server and real chassis.

mod disasters;
mod fleet;
mod scenarios;
