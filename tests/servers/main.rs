//! Tests on real servers. A missing one fails them; `scripts/test` installs them all.

#[path = "../common/mod.rs"]
mod common;

mod adapter;
mod application;
mod broken_remedies;
mod certificates;
mod cluster;
mod conformance;
mod connecting;
mod copies;
mod dumps;
mod faults;
mod field;
mod gate;
mod guest;
mod guides;
mod lab;
mod lock_server;
mod logins;
mod logs;
mod mysql;
mod own_database;
mod own_sql;
mod page;
mod pitfalls;
mod pooler;
mod race_cases;
mod race_cures;
mod races;
mod redis;
mod remedies;
mod saved_values;
mod schema;
mod script_values;
mod scripts;
mod sentences;
mod server_settings;
mod service;
mod shards;
mod shared;
mod tables;
mod verify;
mod waits;
mod watching;
mod wrappers;

use wrappers::search_path;
