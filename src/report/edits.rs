//! How one script differs from another, as things to do to its lines.

use similar::{DiffTag, TextDiff};

/// Also tells whether each new line has only one place where it can go. `place` names an old line.
pub fn edits(texts: [&str; 2], place: impl Fn(u32) -> String) -> (Vec<String>, bool) {
    let [old, new] = texts.map(|text| Vec::from_iter(text.lines().map(str::trim)));
    let is_code = |line: &str| !line.is_empty() && !line.starts_with("--");
    let place = |line: usize| place(line as u32 + 1);
    let diff = TextDiff::from_slices(&old, &new);
    let hunks = diff.ops().iter().filter(|it| it.tag() != DiffTag::Equal);
    let removed = hunks.clone().flat_map(|hunk| hunk.old_range());
    let mut removed = Vec::from_iter(removed.filter(|from| is_code(old[*from])));
    let added = hunks.flat_map(|hunk| hunk.new_range().map(|to| (to, hunk.old_range())));
    let (mut all, mut are_clear) = (Vec::new(), true);
    for (to, replaced) in added.filter(|(to, _)| is_code(new[*to])) {
        let moved = removed.iter().position(|from| old[*from] == new[to]);
        // A line that is still there has moved, and is not the one that changed.
        let is_changed = |from: &usize| replaced.contains(from) && !new.contains(&old[*from]);
        let source = moved.or(removed.iter().position(is_changed));
        let (text, from) = (new[to], source.map(|at| place(removed.remove(at))));
        let previous = new[..to].iter().rfind(|line| is_code(line));
        let target = previous.map_or("at the start".into(), |line| {
            format!("after `{}`", line.trim_end_matches(';'))
        });
        let is_placed = moved.is_some() || from.is_none();
        are_clear &= !is_placed || new.iter().filter(|it| Some(*it) == previous).count() <= 1;
        all.push(match (from, moved) {
            (Some(from), Some(_)) => format!("move `{text}` from {from} to {target}"),
            (Some(from), None) => format!("change {from} to `{text}`"),
            (None, _) => format!("add `{text}` {target}"),
        });
    }
    let removal = |from: usize| format!("remove `{}` from {}", old[from], place(from));
    all.extend(removed.into_iter().map(removal));
    (all, are_clear)
}
