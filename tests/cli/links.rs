//! Every relative link in the manual leads to a file, and to a heading if it names one.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::common::ROOT;

fn pages() -> Vec<PathBuf> {
    let folders = ["", "results", "docs", "docs/guides", "docs/reference"];
    let entries = folders
        .iter()
        .flat_map(|folder| fs::read_dir(Path::new(ROOT).join(folder)).unwrap());
    entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .collect()
}

/// The page without its fenced blocks.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    let is_kept = |letter: &char| letter.is_alphanumeric() || "-_".contains(*letter);
    words.replace(' ', "-").chars().filter(is_kept).collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (path, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = match path {
        "" => page.to_owned(),
        _ => page.with_file_name(path),
    };
    let is_wanted = |line: &str| line.starts_with('#') && anchor(line) == wanted;
    target.exists() && (wanted.is_empty() || prose(&target).lines().any(is_wanted))
}

#[test]
fn every_relative_link_resolves() {
    let pattern = Regex::new(r"\]\(([^):]+)\)").unwrap();
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages() {
        for link in pattern.captures_iter(&prose(&page)) {
            checked += 1;
            if !resolves(&page, &link[1]) {
                broken.push(format!("{}: {}", page.display(), &link[1]));
            }
        }
    }
    assert!(checked > 0);
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}
