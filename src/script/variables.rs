//! Variables are numbered as they are read, so that running a script looks up no name.

use indexmap::IndexSet;

use super::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slot(usize);

/// The names of all variables of a workload.
#[derive(Debug, Clone, PartialEq)]
pub struct Names {
    all: IndexSet<String>,
    /// Those that stand only inside a word of a string, like `id` in 'urn:id'.
    doubtful: IndexSet<usize>,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            all: ["ROW_COUNT", "default_seed"].map(String::from).into(),
            doubtful: IndexSet::new(),
        }
    }
}

impl Names {
    pub const ROW_COUNT: Slot = Slot(0);
    pub const DEFAULT_SEED: Slot = Slot(1);

    pub fn add(&mut self, name: &str) -> Slot {
        if name.eq_ignore_ascii_case("ROW_COUNT") {
            return Self::ROW_COUNT;
        }
        let (place, _) = self.all.insert_full(name.into());
        self.doubtful.swap_remove(&place);
        Slot(place)
    }

    /// For a name that is a variable only if the user sets it.
    pub fn add_doubtful(&mut self, name: &str) -> Slot {
        let (place, is_new) = self.all.insert_full(name.into());
        self.doubtful.extend(is_new.then_some(place));
        Slot(place)
    }

    pub fn is_doubtful(&self, slot: Slot) -> bool {
        self.doubtful.contains(&slot.0)
    }

    /// A server may change the letter case of a column's name, so another case will do.
    pub fn find(&self, name: &str) -> Option<Slot> {
        let in_any_case = || {
            self.all
                .iter()
                .position(|known| known.eq_ignore_ascii_case(name))
        };
        self.all.get_index_of(name).or_else(in_any_case).map(Slot)
    }

    /// The variable that `\gset` with that prefix sets from a column.
    pub fn of_column(&self, prefix: &str, column: &str) -> Option<Slot> {
        // PostgreSQL calls the column of `count(*)` after its function.
        let column = column.split('(').next().unwrap_or(column);
        match prefix {
            "" => self.find(column),
            _ => self.find(&format!("{prefix}{column}")),
        }
    }

    pub fn name(&self, slot: Slot) -> &str {
        &self.all[slot.0]
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &str)> {
        let numbered = self.all.iter().enumerate();
        numbered.map(|(place, name)| (Slot(place), name.as_str()))
    }

    pub fn unset(&self, slot: Slot) -> String {
        format!(
            "the variable `{}` is not set; give it a value in [variables], or with \\set or \\gset",
            self.name(slot)
        )
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Variables(Vec<Option<Value>>);

impl Variables {
    pub fn get(&self, slot: Slot) -> Option<&Value> {
        self.0.get(slot.0)?.as_ref()
    }

    pub fn set(&mut self, slot: Slot, value: Value) {
        if self.0.len() <= slot.0 {
            self.0.resize(slot.0 + 1, None);
        }
        self.0[slot.0] = Some(value);
    }

    /// Keeps its own buffer.
    pub fn reset_to(&mut self, other: &Self) {
        self.0.clone_from(&other.0);
    }
}
