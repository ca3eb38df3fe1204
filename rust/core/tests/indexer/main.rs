//! The integration tests, in one binary because each links all of Lance.

#![recursion_limit = "512"]

mod actor;
mod append;
mod bad_input;
mod btree;
mod commit;
mod corpus;
mod damaged_queries;
mod documents;
mod drift;
mod embeddings;
mod events;
mod filters;
mod fts;
mod guard;
mod health;
mod jobs;
mod locations;
mod long_values;
mod model;
mod outline;
mod postings;
mod read;
mod rebase;
mod resume;
mod row_ranges;
mod scalar;
mod scalar_values;
mod schedules;
mod search;
mod several;
mod sizing;
mod spread_merge;
mod stages;
mod stores;
mod table;
mod training;
mod upkeep;
mod vector;
mod vector_accounting;
mod vector_files;
mod vector_outliers;
mod vector_upkeep;
mod verify;
