//! The settings that the clients' sessions had on a server, over all trials.

use indexmap::{IndexMap, IndexSet};

/// For each setting, each value that it had, and the strategies that had it.
#[derive(Default)]
pub struct ClientSettings(IndexMap<String, IndexMap<String, IndexSet<String>>>);

impl ClientSettings {
    pub fn add(&mut self, strategy: &str, settings: &IndexMap<String, String>) {
        for (name, value) in settings {
            let values = self.0.entry(name.clone()).or_default();
            values
                .entry(value.clone())
                .or_default()
                .insert(strategy.into());
        }
    }

    /// A server's `defaults`, with what the clients had in their place. If strategies differ, each
    /// value is followed by those that had it.
    pub fn over(&self, defaults: &IndexMap<String, String>) -> IndexMap<String, String> {
        let mut settings = defaults.clone();
        for (name, values) in &self.0 {
            let shown = values.iter().map(|(value, strategies)| match values.len() {
                1 => value.clone(),
                _ => format!(
                    "{value} ({})",
                    Vec::from_iter(strategies.clone()).join(", ")
                ),
            });
            settings.insert(name.clone(), Vec::from_iter(shown).join("; "));
        }
        settings
    }
}
